# A backlog on an upstream is read in bulk where that does the upstream no harm, and is streamed otherwise.
use strict;
use warnings;

use JSON::XS ();
use List::Util qw(max);
use PostgreSQL::Test::Utils;
use Replay;
use Test::More;
use UpstreamTest;

my $t = UpstreamTest->new(settings => { commit_delay => 0, max_channel_requests => 0 },
	upstream => { conf => "logical_decoding_work_mem = 1MB\nlog_temp_files = 0\nmax_replication_slots = 4" });
my ($logged, $source_logged);

$t->source_sql(q{SET ROLE app; CREATE TABLE t (id serial PRIMARY KEY, v text); CREATE TABLE keyless (v int);
	ALTER TABLE keyless REPLICA IDENTITY FULL; ALTER TABLE t ALTER v SET STORAGE EXTENDED});
$t->connect_with('user=cdc');
$t->create_pipeline('P', 't,keyless', commit_poll_interval => '10ms', max_channel_requests => 0, batch_rows => 20,
	max_in_flight => 2, upstream_trigger => 'off');
$t->sql("SELECT sfpipe_start('P')");
$t->catch_up('P');
my $slot = $t->status('P', 'slot_name');

sub work
{
	my ($megabytes) = @_;
	return join '', ("INSERT INTO t (v) SELECT 'é' || g FROM generate_series(1, 20) g; UPDATE t SET v = v || '+' WHERE id % 50 = 0;
		DELETE FROM t WHERE id = (SELECT min(id) FROM t); INSERT INTO keyless VALUES (1), (1);" . $t->padding(250)) x (4 * $megabytes);
}

# Has the pipeline start with this backlog, and with a slot that restarts just before it.
sub start_behind
{
	my ($sql, %settings) = @_;
	my $end = $t->source_sql('SELECT pg_current_wal_lsn()');

	$t->wait_until('the slot to move up', sub {
		$t->source_sql("CHECKPOINT; INSERT INTO keyless VALUES (0)");
		$t->catch_up('P');
		$t->source_sql("SELECT restart_lsn >= '$end' FROM pg_replication_slots WHERE slot_name = '$slot'") eq 't' });
	$t->stop_pipeline('P');
	$t->source_sql($t->padding(700) . $sql);
	($logged, $source_logged) = map { -s $_->logfile } $t->node, $t->source;
	$t->settings(%settings) if %settings;
	return $t->sql("SELECT sfpipe_start('P')");
}

sub arrives { my ($what) = @_; return is(Replay::compare($t, 'P', qw(t keyless)), '', $what); }
sub host_log { return slurp_file($t->node->logfile, $logged); }
sub largest_temporary_file { return max(0, slurp_file($t->source->logfile, $source_logged) =~ /temporary file: .* size (\d+)/g); }

start_behind(work(3) . 'ALTER TABLE t ADD w int DEFAULT 7; TRUNCATE keyless; CHECKPOINT;' . work(9));
arrives('a backlog with DDL in it arrives, for a role that is no superuser');
cmp_ok($t->read_in_bulk($logged), '>', 11_000, 'most of it in bulk');
cmp_ok(scalar(() = slurp_file($t->source->logfile, $source_logged) =~ /command: START_REPLICATION/g), '>=', 3,
	'the WAL sender is moved up on the way, so that the slot frees WAL');
like(slurp_file($t->source->logfile, $source_logged), qr/STATEMENT: .*pg_replication_slot_advance\(slot_name, confirmed_flush_lsn\)/,
	'and is spared the WAL that has landed');
is($t->copies('P', 'public.t'), 1, 'without a new copy');
cmp_ok(largest_temporary_file(), '<', 3 << 20, 'a portion at a time');
ok($t->wait_until('the temporary slot to go', sub { !$t->bulk_reader }), 'and the temporary slot is dropped');
is($t->sql('SELECT message FROM sfpipe_errors'), '', 'there was no error');

# Snowflake commits nothing, so the pipeline stands still with a portion in hand.  Returns the reader's pid.
sub start_stalled
{
	start_behind($t->padding(700) . work(8), stall_commits => JSON::XS::true);
	return $t->wait_until('reading in bulk', sub { $t->status('P', 'bottleneck') eq 'commits' && $t->bulk_reader });
}

my %interruptions = (
	'the end of its connection' => sub { $t->source_sql('SELECT pg_terminate_backend(' . $t->bulk_reader . ')') },
	'a kill of the worker' => sub { $t->sql('SELECT pg_terminate_backend(' . $t->worker('P') . ')') },
	'a crash of the upstream' => sub { $t->source->stop('immediate'); $t->source->start });
for my $what (sort keys %interruptions)
{
	my $reader = start_stalled();
	ok($t->wait_until('an idle reader', sub {
			$t->source_sql("SELECT state = 'idle' AND backend_xmin IS NULL FROM pg_stat_activity WHERE pid = $reader") eq 't' }),
		'the upstream holds no snapshot while Snowflake is waited for');
	is($t->source_sql("SELECT active FROM pg_replication_slots WHERE slot_name = '$slot'"), 't', 'and the slot stays in use');
	$interruptions{$what}->();
	$t->settings(stall_commits => JSON::XS::false);
	arrives("$what loses and doubles nothing");
}

start_behind(work(1) . "SELECT count(pg_logical_emit_message(true, 'padding', repeat('x', 150))) FROM generate_series(1, 100000);"
	  . work(1));
arrives('a transaction of 20 MB arrives');
cmp_ok($t->read_in_bulk($logged), '>', 0, 'after a start in bulk');
cmp_ok(largest_temporary_file(), '<', 3 << 20, 'but is left to the stream');

my $compressible = "INSERT INTO t (id, v) SELECT -g, repeat('x', 500000) FROM generate_series(1, 40) g; DELETE FROM t WHERE id < 0;";
$t->connect_with;
start_behind($t->padding(700) . $compressible . work(2));
arrives('so do values that are 20 MB only once they are expanded');
like(host_log(), qr/cannot read in bulk: temporary file size exceeds .*8192 ?kB/, 'where a superuser has set a temp_file_limit');
$t->connect_with('user=cdc');

$t->source_sql("SELECT pg_create_physical_replication_slot('other' || g) FROM generate_series(1, 2) g");
start_behind(work(2));
arrives('with one free slot, the backlog is streamed');
like(host_log(), qr/cannot read in bulk: the upstream has no replication slot to spare/, 'as the log says');
$t->source_sql("SELECT pg_drop_replication_slot('other' || g) FROM generate_series(1, 2) g");

my $errors = $t->sql('SELECT count(*) FROM sfpipe_errors');
$t->source_sql('REVOKE ALL ON FUNCTION pg_logical_slot_get_binary_changes FROM PUBLIC');
start_behind(work(2));
arrives('so it is without a right');
like(host_log(), qr/cannot read in bulk: permission denied/, 'as the log says');
is($t->sql('SELECT count(*) FROM sfpipe_errors'), $errors, 'which is no error');
$t->source_sql('GRANT ALL ON FUNCTION pg_logical_slot_get_binary_changes TO PUBLIC');

SKIP:
{
	skip 'failover slots came with PostgreSQL 17', 4 if $t->source_version < 17;
	my $standby = $t->add_standby;

	start_stalled();
	$t->source->wait_for_catchup($standby);
	$standby->stop;
	$t->source_sql(work(2) . "INSERT INTO t (v) VALUES ('only on the primary');" . work(2));
	$t->settings(stall_commits => JSON::XS::false);
	ok($t->wait_until('the end of reading in bulk', sub { $t->read_in_bulk($logged) }),
		'reading in bulk ends while a standby in synchronized_standby_slots is away');
	is($t->sql("SELECT sfpipe_wait('P', '500ms')") . grep({ $_->[1] =~ /only on the primary/ } $t->landed_lines('P')), 'f0',
		'and nothing is sent that the standby lacks');
	$standby->start;
	arrives('until the standby is back');

	$t->sql("SELECT sfpipe_drop('P')");
	$standby->safe_psql('postgres', 'ALTER SYSTEM RESET sync_replication_slots; SELECT pg_reload_conf()');
	$t->connect_with(sprintf "host='%s,%s' port=%d,%d", $standby->host, $t->source->host, $standby->port, $t->source->port);
	$t->start_pipeline('S', 't', commit_poll_interval => '10ms', max_channel_requests => 0);
	$t->catch_up('S');
	$t->stop_pipeline('S');
	$t->source_sql(work(4));
	$t->source->wait_for_catchup($standby);
	$logged = -s $t->node->logfile;
	$t->sql("SELECT sfpipe_start('S')");
	ok(Replay::compare($t, 'S', 't') eq '' && $t->read_in_bulk($logged) > 2000, 'a standby is read in bulk too');
}
unlike(slurp_file($t->node->logfile), qr/terminated by signal|leak|still (?:open|referenced)/, 'nothing crashed or leaked');

done_testing();
