# The primary comes first: limits on WAL and spill files, and crashes.
use strict;
use warnings;

use PipeTest;
use Replay;
use Test::More;

my $t = PipeTest->new(
	settings => { commit_delay => 0.02, max_channel_rate => 0, max_channel_requests => 0 },
	conf => "logical_decoding_work_mem = 64kB\nautovacuum = off");
my $node = $t->node;

$t->sql('CREATE TABLE t (id serial PRIMARY KEY); CREATE TABLE other (v text)');
$t->start_pipeline('P', 't', max_channel_rate => 0, max_channel_requests => 0);
$t->catch_up('P');

sub write_wal { return $t->sql("INSERT INTO t DEFAULT VALUES;
	SELECT pg_logical_emit_message(false, '', repeat('x', $_[0] * 1024 * 1024)); INSERT INTO other DEFAULT VALUES"); }
sub outage { return $t->fault('error', on => 'any', count => -1); }
sub log_text { return PostgreSQL::Test::Utils::slurp_file($node->logfile); }

outage();
write_wal(1);
$t->wait_for_status('P', "state = 'retrying' AND retries >= 5");
like($t->status('P', 'last_error, lag > $$0$$, lag_bytes > 0'), qr/503.*\|t\|t$/, 'an outage shows');
cmp_ok(scalar(() = log_text() =~ /will retry/g), '<=', 2, 'without flooding the log');
$t->control('clear_faults');
is(Replay::compare($t, 'P', 't'), '', 'and heals by itself');
ok($t->wait_for_status('P', "state = 'streaming' AND last_error IS NULL"), 'which clears the error');

$t->sql("SELECT sfpipe_set('P', 'max_retained_wal', '20MB')");
for (1 .. 3)
{
	write_wal(9);
	$t->wait_for_status('P', 'retained_wal_bytes < 4e6');
}
is($t->status('P', 'state'), 'streaming', 'a healthy pipeline releases WAL soon enough for its limit');

outage();
write_wal(16);
ok($t->wait_for_status('P', "hint LIKE '%of the WAL that max_retained_wal allows%'"), 'a warning comes first');
write_wal(6);
$t->wait_for_state('P', 'failed');
like($t->status('P', 'slot_name, hint'), qr/^\|.*sfpipe_resync/, 'past the limit, the slot is given up');
$t->control('clear_faults');
$t->sql("SELECT sfpipe_resync('P')");
is(Replay::compare($t, 'P', 't'), '', 'and a resync brings it back whole');

$t->sql("SELECT sfpipe_stop('P')");
$node->restart;
$t->wait_until('the worker to have looked', sub { $t->sql('SELECT count(*) FROM sfpipe.activity() WHERE pid IS NULL') });
my $log_size = -s $node->logfile;
write_wal(16 - int($t->status('P', 'retained_wal_bytes') / 2**20));
ok($node->wait_for_log(qr/close to its limit on retained WAL/, $log_size), 'a stopped pipeline is warned of too');
write_wal(6);
ok($t->wait_for_status('P', "state = 'failed' AND slot_name IS NULL"), 'the limit holds while it is stopped');
$t->sql("SELECT sfpipe_set('P', 'max_retained_wal', NULL), sfpipe_resync('P')");
$t->catch_up('P');

$t->sql("ALTER SYSTEM SET max_slot_wal_keep_size = '32MB'; SELECT pg_reload_conf()");
outage();
write_wal(26);
ok($t->wait_for_status('P', "hint LIKE '%that max_slot_wal_keep_size allows%'"), 'the server\'s limit is warned of');
write_wal(40);
$t->sql('CHECKPOINT; ALTER SYSTEM RESET ALL; SELECT pg_reload_conf()');
$t->control('clear_faults');
ok($t->wait_for_status('P', "state = 'failed' AND last_error LIKE '%no longer valid%'"), 'and fails clearly');
$t->sql("SELECT sfpipe_resync('P')");
is(Replay::compare($t, 'P', 't'), '', 'with the same cure');

my $spill_files = "SELECT count(*) FROM sfpipe_status, pg_ls_dir('pg_replslot/' || slot_name) f WHERE f LIKE 'xid%'";
my $open = $node->background_psql('postgres');
$open->query_safe('BEGIN; INSERT INTO t SELECT FROM generate_series(1, 20000)');
$t->sql('INSERT INTO other DEFAULT VALUES');
ok($t->wait_for_status('P', 'spill_bytes > 1e6'), 'spill files show');
$t->sql("SELECT sfpipe_set('P', 'max_spill_bytes', '1MB')");
$t->wait_for_state('P', 'failed');
is($t->sql($spill_files), 0, 'and are removed when they pass their cap');
$open->query_safe('COMMIT');
$open->quit;
$t->sql("SELECT sfpipe_set('P', 'max_spill_bytes', NULL), sfpipe_resume('P')");
is(Replay::compare($t, 'P', 't'), '', 'with a higher cap it goes on');

my $pid = 0;
for my $signal (qw(SEGV ABRT BUS))
{
	$pid = $t->wait_until('a worker', sub {
		$t->sql("SELECT pid FROM sfpipe_status WHERE state = 'streaming' AND pid <> $pid") });
	kill $signal, $pid;
}
ok($t->wait_for_status('P', "state = 'failed' AND last_error LIKE '%crashed 3 times%'"),
	'three crashes at one position fail the pipeline, and leave the server up');
$t->sql("SELECT sfpipe_resume('P'); INSERT INTO t DEFAULT VALUES");
is(Replay::compare($t, 'P', 't'), '', 'from where it can be resumed');

# A copy that crashes is not hidden by a stream that moves on between the crashes.
$t->sql(q{CREATE FUNCTION kill_me() RETURNS boolean LANGUAGE plpgsql
		AS $$BEGIN COPY (SELECT) TO PROGRAM 'kill -SEGV $PPID'; RETURN true; END$$;
	CREATE FUNCTION is_safe(id int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN id > 0 OR public.kill_me(); END';
	CREATE TABLE mine (id int PRIMARY KEY); INSERT INTO mine VALUES (0);
	SELECT sfpipe_stop('P'), sfpipe_add_table('P', 'mine', row_filter => 'is_safe(id)')});
my $logged = -s $node->logfile;
$t->sql("SELECT sfpipe_start('P')");
$t->wait_until('the failure', sub { $t->sql('INSERT INTO t DEFAULT VALUES'); $t->status('P', 'state') eq 'failed' });
is(scalar(() = substr(log_text(), $logged) =~ /terminated by signal/g), 3, 'and so do three crashes of a copy');
$t->sql("TRUNCATE mine; SELECT sfpipe_remove_table('P', 'mine'), sfpipe_resume('P')");

$t->sql(q{CREATE TABLE pulled (id int CHECK (is_safe(id)));
	SELECT sfpipe_create_pull('boom', query => 'SELECT 0 AS id', target => 'pulled', "interval" => '1 s')});
ok($t->wait_until('the pull to be given up', sub {
	$t->sql("SELECT 1 FROM sfpipe_pulls WHERE last_error LIKE '%crashed 3 times' AND next_run_at IS NULL") }),
	'a pull that keeps crashing is taken off its schedule');

# An error in a filter comes back on every replay.
$t->sql("SELECT sfpipe_add_table('P', 't', row_filter => '1 / id >= 0'); TRUNCATE t");
$t->catch_up('P');
$t->sql('INSERT INTO t VALUES (0)');
ok($t->wait_for_status('P', "state = 'failed' AND last_error = 'division by zero'"), 'a filter can fail');
$t->sql("SELECT sfpipe_add_table('P', 't'), sfpipe_resume('P')");
is(Replay::compare($t, 'P', 't'), '', 'and be replaced');

# The same in the very first transaction, before anything of the table is on record.
$t->sql("CREATE TABLE allowed AS SELECT 1 AS id; CREATE FUNCTION wanted(int) RETURNS boolean IMMUTABLE
		LANGUAGE plpgsql AS 'BEGIN RETURN \$1 IN (SELECT id FROM public.allowed); END';
	SELECT sfpipe_stop('P'); CREATE TABLE u (id int PRIMARY KEY);
	SELECT sfpipe_add_table('P', 'u', row_filter => 'wanted(id)');
	INSERT INTO u VALUES (1); SELECT sfpipe_start('P')");
$t->wait_for_state('P', 'failed');
like($t->status('P', 'last_error'), qr/reads table "allowed"/, 'a filter that reads a table fails');
$t->sql("SELECT sfpipe_add_table('P', 'u'), sfpipe_resume('P'); INSERT INTO u VALUES (2)");
is(Replay::compare($t, 'P', 't', 'u'), '', 'and can be replaced too');

$t->sql("ALTER EXTENSION plpgsql ADD TABLE allowed;
	SELECT sfpipe_add_table('P', 'u', row_filter => 'wanted(id)')");
$t->catch_up('P');
$t->sql('TRUNCATE u; INSERT INTO u VALUES (1), (2)');
is(Replay::compare($t, 'P', [ 'u', 'SELECT to_json(u) FROM u WHERE id = 1' ]), '',
	'an extension\'s table may be read');

$t->sql("CREATE FUNCTION writes(int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN txid_current() > 0; END';
	SELECT sfpipe_add_table('P', 'u', row_filter => 'writes(id)'); INSERT INTO u VALUES (3)");
$t->wait_for_state('P', 'failed');
like($t->status('P', 'last_error'), qr/takes a transaction ID/, 'one that writes fails as well');
$t->sql("SELECT sfpipe_add_table('P', 'u'), sfpipe_resume('P')");

$t->sql(q{CREATE TABLE w (id int PRIMARY KEY);
	CREATE FUNCTION in_sql(int) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT count(*) > 1 FROM generate_series(1, $1)';
	CREATE FUNCTION in_plpgsql(int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
		AS 'BEGIN RETURN (SELECT 1 / ($1 - 3)) < 9; EXCEPTION WHEN division_by_zero THEN RETURN false; END';
	SELECT sfpipe_add_table('P', 'w', row_filter => 'in_sql(id) AND in_plpgsql(id) AND in_sql(2)', backfill => false);
	INSERT INTO w SELECT generate_series(1, 4);
	BEGIN; ALTER TABLE w ADD n int; INSERT INTO w VALUES (5); COMMIT});
$t->catch_up('P');
is(join(',', map { $_->{source} eq 'public.w' && $_->{new} ? $_->{new}{id} : () } $t->landed('P')),
	'2,4,5', 'a filter\'s functions can run queries');

# The worker's own SQL runs as a superuser, and must not find a filter's search_path.
$t->sql(q{CREATE SCHEMA trap; CREATE TABLE v (id int PRIMARY KEY); INSERT INTO v VALUES (1);
	CREATE FUNCTION trap.equal(bigint, bigint) RETURNS boolean LANGUAGE plpgsql
		AS 'BEGIN RAISE LOG ''trapped''; RETURN $1 OPERATOR(pg_catalog.=) $2; END';
	CREATE OPERATOR trap.= (FUNCTION = trap.equal, LEFTARG = bigint, RIGHTARG = bigint);
	CREATE FUNCTION sets_path(int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
		AS 'BEGIN RETURN set_config(''search_path'', ''trap, pg_catalog'', false) IS NOT NULL; END';
	SELECT sfpipe_add_table('P', 'v', row_filter => 'sets_path(id)'); INSERT INTO v VALUES (2)});
is(Replay::compare($t, 'P', 't', 'u', 'v'), '', 'a filter may change a setting');
unlike(log_text(), qr/trapped/, 'but only for itself');

done_testing();
