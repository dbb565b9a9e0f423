# The main job: committed changes arrive once, in order, and the views say so.
use strict;
use warnings;

use PipeTest;
use Test::More;
use Time::HiRes qw(time);

my $t = PipeTest->new(settings => { commit_delay => 0.05 }, conf => 'max_prepared_transactions = 2');

my $seen = 0;

# The rows that have landed since the last call, as "op:id".
sub news
{
	$t->catch_up('P');
	my @rows = $t->landed('P');
	my @new = @rows[ $seen .. $#rows ];
	$seen = @rows;
	return join ' ', map { $_->{op} . (($_->{new} // $_->{old} // {})->{id} // '') } @new;
}

$t->sql("CREATE TABLE orders (id int PRIMARY KEY, note text); CREATE TABLE other (id int);
	INSERT INTO orders VALUES (1, 'old')");
$t->create_pipeline('P', 'orders');
is($t->status('P', 'state, pid, slot_name'), 'stopped||', 'a new pipeline is stopped');
is($t->sql("SELECT string_agg(item, ',') FROM sfpipe_check('P') WHERE NOT ok"), '', 'a new pipeline passes sfpipe_check');

$t->sql("SELECT sfpipe_start('p')");
is(news(), 'S T R1 C', 'the first start copies the table');
is($t->status('P', 'state, rows_committed'), 'streaming|4', 'after its first copy, a pipeline is streaming');
ok($t->wait_for_status('P', "lag = '0'"), 'and has no lag');
is( $t->sql(
		"SELECT backend_type, query FROM pg_stat_activity WHERE pid = (SELECT pid FROM sfpipe_status)"),
	'snowflake_pipe stream|pipeline P',
	'the worker shows in pg_stat_activity');

$t->sql("BEGIN; INSERT INTO orders VALUES (2, 'a'), (3, NULL); INSERT INTO other VALUES (1);
	UPDATE orders SET note = 'b' WHERE id = 2; DELETE FROM orders WHERE id = 1; COMMIT");
$t->sql("BEGIN; INSERT INTO orders VALUES (4); ROLLBACK");
is(news(), 'I2 I3 U2 D1', 'a transaction arrives whole, without other tables or rollbacks');
my @rows = ($t->landed('P'))[ -4 .. -1 ];
is(join(',', map { $_->{txn_end} ? 1 : 0 } @rows), '0,0,0,1', 'the last row of a transaction has txn_end');
is( $t->status('P', 'committed_token'),
	sprintf('%08X-%016X-%016X', @{ $rows[-1] }{qw(epoch lsn seq)}),
	'the token is the last row\'s position');

my $early = $t->node->background_psql('postgres');
$early->query_safe('BEGIN; INSERT INTO orders VALUES (10)');
$t->sql("BEGIN; INSERT INTO orders VALUES (11); PREPARE TRANSACTION 'x'");
$t->sql('SET synchronous_commit = off; INSERT INTO orders VALUES (12)');
is(news(), 'I12', 'sfpipe_wait covers an asynchronous commit; open and prepared ones wait');
$t->sql("COMMIT PREPARED 'x'");
$early->query_safe('COMMIT');
$early->quit;
is(news(), 'I11 I10', 'commit order is stream order');

# The call gives up waiting for the worker after 1.9 seconds.
my $began = time;
$t->sql("SELECT sfpipe_stop('P')");
$t->wait_for_status('P', 'pid IS NULL') if time - $began >= 1.9;
is($t->status('P', 'state, pid'), 'stopped|', 'sfpipe_stop ends the worker');
$t->sql('TRUNCATE orders; INSERT INTO orders VALUES (20)');
is($t->sql("SELECT sfpipe_wait('P')"), 'f', 'a stopped pipeline is not waited for');
$t->sql("SELECT sfpipe_start('P')");
is(news(), 'T I20', 'a stopped pipeline goes on from where it was');
is($t->sql('SELECT state, inserts, updates, deletes, truncates, rows_backfilled FROM sfpipe_tables'),
	'streaming|6|1|1|1|1', 'sfpipe_tables counts the operations');

for my $mode ('fast', 'immediate')
{
	$t->sql('INSERT INTO orders SELECT max(id) + 1 FROM orders');
	$t->node->stop($mode);
	$t->node->start;
	like(news(), qr/^I2\d$/, "a pipeline comes back after a $mode shutdown");
}

$t->sql('INSERT INTO other SELECT generate_series(1, 1000)');
my $lsn = $t->sql('SELECT pg_current_wal_lsn()');
ok( $t->node->poll_query_until('postgres',
		"SELECT confirmed_flush_lsn >= '$lsn' FROM pg_replication_slots"),
	'the slot follows the WAL while the captured tables are quiet');

is($t->sql('SELECT count(*) FROM sfpipe_errors'), 0, 'plain streaming records no error');

done_testing();
