# A backfill never waits for Snowflake while it holds a snapshot or a lock, and lag shows any wait.
use strict;
use warnings;

use PipeTest;
use Replay;
use Test::More;

my $t = PipeTest->new(settings => { commit_delay => 0.02, max_channel_rate => 0, max_channel_requests => 0 });
my %quick = (max_channel_rate => 0, max_channel_requests => 0, commit_poll_interval => '20ms', batch_bytes => '8kB');

$t->sql('CREATE TABLE keyed (id int PRIMARY KEY); CREATE TABLE keyless (id int); ALTER TABLE keyless REPLICA IDENTITY FULL;
	INSERT INTO keyed SELECT generate_series(1, 20000); INSERT INTO keyless SELECT * FROM keyed');

for my $table ('keyed', 'keyless')
{
	my $name = uc $table;
	$t->start_pipeline($name, $table, %quick, backfill_rate => '100kB');
	$t->wait_for_status($name, 'rows_committed > 100');
	$t->sql("DELETE FROM $table WHERE id = 1");
	$t->wait_until('the delete', sub { grep { $_->{op} eq 'D' } $t->landed($name) });

	# The token expires, and the login that follows hangs.
	my $faults = $t->counter('faults');
	$t->fault('delay', on => 'token', count => -1);
	$t->fault('expired_token');
	$t->wait_until('the login to hang', sub { $t->counter('faults') >= $faults + 2 });

	is($t->error_of("SET lock_timeout = '20s'; ALTER TABLE $table ADD v int"), '',
		"$table: DDL gets its lock while a login hangs");
	ok($t->wait_until('no snapshot', sub {
		$t->sql('SELECT backend_xmin IS NULL FROM sfpipe_status JOIN pg_stat_activity USING (pid)') eq 't' }),
		"$table: vacuum is not held back while a login hangs");
	ok($t->wait_for_status($name, "lag > '1 s' AND bottleneck IS DISTINCT FROM 'throttled'"),
		"$table: a hanging login shows as lag, and not as throttling");
	is($t->error_of("SET lock_timeout = '20s'; SELECT sfpipe_drop('$name')"), '',
		"$table: the pipeline can be dropped while a login hangs");
	$t->control('clear_faults');
}

# The worker cannot say so itself.
$t->start_pipeline('P', 'keyed', %quick, backfill => 'false');
$t->catch_up('P');
my $worker = $t->worker('P');
$t->suspend($worker);
$t->sql('INSERT INTO keyed VALUES (0)');
my $shows = eval { $t->wait_for_status('P', "lag > '1 s'") };
kill 'CONT', $worker;
ok($shows, 'lag grows while commits wait for a worker that is stuck');
ok($t->wait_for_status('P', "lag = '0'"), 'lag ends when the worker has caught up');
$t->sql("SELECT sfpipe_drop('P')");

# Each value takes a while to encode, so the leader is nearly always in parallel mode.
$t->sql("CREATE TABLE wide AS SELECT g AS id, array_fill(g, '{300}') AS v FROM generate_series(1, 15000) g;
	ALTER TABLE wide ADD PRIMARY KEY (id)");
$t->settings(discard_rows => \1);
$t->start_pipeline('PARALLEL', 'wide', %quick, batch_bytes => '30kB', backfill_workers => 2);
$t->wait_until('parallel workers', sub { $t->sql("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'parallel worker'") });
$worker = $t->worker('PARALLEL');
my $offset = -s $t->node->logfile;
$t->sql("ALTER SYSTEM SET log_min_messages = debug2; SELECT pg_reload_conf()");
ok($t->node->wait_for_log(qr/\[$worker\][^\n]*DEBUG/, $offset),
	'a reload during a parallel backfill reaches the worker');

done_testing();
