# Promotions, and the relay for servers that cannot load the extension.
use strict;
use warnings;

use PipeTest;
use Replay;
use Test::More;

my $t = PipeTest->new(settings => { commit_delay => 0.02 }, conf => 'hot_standby_feedback = on');
my $has_failover_slots = $t->sql('SHOW server_version_num') >= 170000;

$t->sql('CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY)');
$t->start_pipeline('P', 't', commit_poll_interval => '50ms');

sub write_rows { return $t->sql('INSERT INTO t SELECT FROM generate_series(1, 10)'); }
sub epoch { return ($t->landed('P'))[-1]{epoch}; }

write_rows();
$t->catch_up('P');
my $standby = $t->add_standby;
is($standby->safe_psql('postgres', 'SELECT state, pid, hint FROM sfpipe_status'),
	'stopped||Pipelines are idle on a standby.', 'a standby stays idle');
like(($standby->psql('postgres', "SELECT sfpipe_start('P')"))[2], qr/on a standby.*on the primary/s,
	'and says where to go');
is($standby->safe_psql('postgres', "SELECT (line::json ->> 'lsn')::numeric < pg_last_wal_replay_lsn() - '0/0'
	FROM sfpipe_preview('P', 1) line"), 't', 'its preview has a real position');

if ($has_failover_slots)
{
	$standby->stop;
	my $appends = $t->counter('append');
	write_rows();
	ok($t->wait_for_status('P', "bottleneck = 'standby'"), 'rows wait for synchronized_standby_slots');
	is($t->counter('append'), $appends, 'and are not sent');
	$standby->start;

	write_rows() for 1 .. 5;
	$t->fail_over($standby);
	write_rows();
	is(Replay::compare($t, 'P', 't'), '', 'after a promotion it goes on by itself');
	is(epoch(), 1, 'in the same epoch');

	# This time the standby is not waited for, and misses a commit that lands.
	$standby = $t->add_standby;
	$standby->stop;
	$t->sql("SELECT sfpipe_stop('P'); SELECT sfpipe_start('P')");
	$t->wait_for_status('P', "bottleneck = 'standby' OR hint LIKE 'A standby%'");
	$t->sql('ALTER SYSTEM RESET synchronized_standby_slots; SELECT pg_reload_conf()');
	write_rows();
	is($t->sql("SELECT sfpipe_wait('P')"), 't', 'a reload ends the wait for a standby that is gone');
	$t->node->stop('immediate');
	$standby->append_conf('postgresql.conf', 'snowflake_pipe.enabled = off');
	$standby->start;
	$t->fail_over($standby);
	write_rows() for 1 .. 30;
	$t->sql('ALTER SYSTEM SET snowflake_pipe.enabled = on; SELECT pg_reload_conf()');
	ok($t->wait_for_status('P', "state = 'failed' AND last_error LIKE '%not in this server%'"),
		'a lost commit is noticed, although the new timeline has passed it');
}
else
{
	$t->fail_over($standby);
	write_rows();
	ok($t->wait_for_status('P', "state = 'failed' AND last_error LIKE '%is missing%'"),
		'without failover slots, a promotion ends in failed');
}
$t->sql("SELECT sfpipe_resync('P')");
is(Replay::compare($t, 'P', 't'), '', 'one call resyncs it');
$t->sql("SELECT sfpipe_drop('P')");

# The relay, as in docs/migrating.md.
my $managed = PostgreSQL::Test::Cluster->new('managed');
$managed->init(allows_streaming => 'logical');
$managed->start;
my $table = 'CREATE TABLE orders (id int PRIMARY KEY, v int)';
$managed->safe_psql('postgres', "$table; INSERT INTO orders SELECT generate_series(1, 50);
	CREATE PUBLICATION to_relay FOR TABLE orders");
$t->sql($table);
$t->start_pipeline('RELAY', 'orders');
$t->sql("CREATE SUBSCRIPTION relay CONNECTION '" . $managed->connstr . " dbname=postgres' PUBLICATION to_relay");
$t->node->wait_for_subscription_sync($managed, 'relay');
$managed->safe_psql('postgres', 'UPDATE orders SET v = 1 WHERE id < 9; DELETE FROM orders WHERE id > 40');
$managed->wait_for_catchup('relay');
is(Replay::compare($t, 'RELAY', 'orders') . $t->sql('SELECT count(*), sum(v) FROM orders'),
	'40|8', 'a subscription\'s changes are captured');

# The move from another tool: its slot is read up to where ours begins, or further.
$t->sql("SELECT pg_create_logical_replication_slot('old_tool', 'test_decoding')");
$t->sql('INSERT INTO orders VALUES (101)');
$t->start_pipeline('NEXT', 'orders', backfill => 'false');
my $handover = $t->sql('SELECT pg_current_wal_lsn()');
$t->sql('INSERT INTO orders VALUES (102)');
$t->catch_up('NEXT');
is( join(',',
		$t->sql("SELECT substring(data FROM 'id\\S+:(\\d+)') FROM
			pg_logical_slot_get_changes('old_tool', '$handover', NULL) WHERE data LIKE 'table public.orders%'"),
		map { $_->{new} ? $_->{new}{id} : () } $t->landed('NEXT')),
	'101,102', 'a handover leaves no gap');

done_testing();
