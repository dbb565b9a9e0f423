# From release 0.1.0 to this version, which the launcher updates to under pipelines that have
# mirrors, a backlog and a backfill under way.
use strict;
use warnings;

use PipeTest;
use PostgreSQL::Test::Utils;
use Replay;
use Test::More;
use Updated;

# 0.1.0's requests of several statements work only where a parameter's letter case is ignored.
my $t = PipeTest->new_released('0.1.0', commit_delay => 0.02, accept_release_0_1 => \1);
my @tables = qw(orders notes events big);
my $writes = 0;

sub write_to_all
{
	$writes++;
	return $t->sql("INSERT INTO orders VALUES (1000 + $writes, 'new', 'private');
		UPDATE orders SET status = 'paid $writes' WHERE id % 7 = $writes;
		DELETE FROM orders WHERE id = $writes;
		INSERT INTO notes VALUES ('note $writes'), ('note $writes');
		INSERT INTO events VALUES ($writes), (100 + $writes);
		UPDATE big SET n = $writes WHERE id IN ($writes, 10000 - $writes)");
}

sub rows_backfilled
{
	return $t->sql("SELECT rows_backfilled FROM sfpipe_tables WHERE name = 'P' AND relation = 'big'::regclass");
}

sub mirror_of_orders { return $t->snowflake('SELECT ID, STATUS FROM ANALYTICS.APP.ORDERS ORDER BY 1'); }

sub wait_for_mirror_of_orders
{
	my $source = $t->sql('SELECT id, status FROM orders ORDER BY 1');
	return $t->wait_until('the mirror of orders', sub { mirror_of_orders() eq $source });
}

$t->sql(q{
	CREATE TABLE orders (id int PRIMARY KEY, status text, secret text);
	INSERT INTO orders SELECT n, 'new', 'private' FROM generate_series(1, 50) n;
	ALTER TABLE orders ADD total numeric DEFAULT 9.75;
	CREATE TABLE notes (body text);
	ALTER TABLE notes REPLICA IDENTITY FULL;
	CREATE TABLE events (id int PRIMARY KEY) PARTITION BY RANGE (id);
	CREATE TABLE events_low PARTITION OF events FOR VALUES FROM (0) TO (100);
	CREATE TABLE events_high PARTITION OF events FOR VALUES FROM (100) TO (200);
	CREATE TABLE big (id int PRIMARY KEY, n int);
	INSERT INTO big SELECT generate_series(1, 10000);
	CREATE ROLE operator;
	GRANT EXECUTE ON FUNCTION sfpipe_stop, sfpipe.monitor_pipelines TO operator;
	GRANT SELECT ON sfpipe_status TO operator;
	CREATE VIEW dashboard AS SELECT name, state FROM sfpipe_status;
	SELECT sfpipe_alter_connection('default', warehouse => 'WH');
	SELECT sfpipe_set_bucket_access('default', 'key', 'bucket-secret', 'eu-west-1', 'https://store.example')});
my ($old_dump) = run_command([ 'pg_dump', '--extension=snowflake_pipe', '--exclude-table=public.*', '--no-privileges', $t->node->connstr('postgres') ]);
$t->create_pipeline('P', 'notes,events', mirror_schema => 'APP', mirror_interval => '200ms');
$t->sql("SELECT sfpipe_add_table('P', 'orders', exclude_columns => '{secret}')");
$t->sql("SELECT sfpipe_start('P')");
$t->start_pipeline('IDLE', 'orders');
$t->start_pipeline('QUIET', 'orders', mirror_schema => 'QUIET');
write_to_all();
$t->catch_up($_) for 'P', 'IDLE', 'QUIET';

# One WAL record with large rows, of which 0.1.0 sends only a part, and the new library the rest.
my $copy_file = $t->node->basedir . '/large.copy';
my $copy_large = "COPY docs FROM '$copy_file' (FORMAT binary)";
$t->sql("CREATE TABLE docs (n int, body text); ALTER TABLE docs REPLICA IDENTITY FULL;
	COPY (SELECT n, repeat('x', 600000) FROM generate_series(1, 4) n) TO '$copy_file' (FORMAT binary)");
$t->start_pipeline('LATE', 'docs', batch_rows => 1, compression => 'none');
$t->catch_up('LATE');

# A fault sees a request's bytes as they are sent, hence no compression.
$t->fault('error', containing => '"n":3,', count => -1);
$t->sql($copy_large);
$t->wait_until('two large rows', sub { 2 == grep { $_->[1] =~ /"op":"I"/ } $t->landed_lines('LATE') });
$t->stop_pipeline('LATE');
$t->control('clear_faults');

# IDLE will decode all that follows, rules of the old catalog included, only after the update.
$t->sql("SELECT sfpipe_stop('IDLE')");
$t->sql("SELECT sfpipe_add_table('IDLE', 'notes')");
$t->sql("SELECT sfpipe_set('P', 'backfill_rate', '20kB'); SELECT sfpipe_add_table('P', 'big')");
$t->wait_until('the backfill to begin', sub { rows_backfilled() > 100 });
$t->sql('ALTER SYSTEM SET snowflake_pipe.enabled = off; SELECT pg_reload_conf()');
$t->wait_for_status('P', 'pid IS NULL AND mirror_pid IS NULL');
write_to_all();
$t->sql('ALTER TABLE orders ADD coupon int DEFAULT 5');
my $copied = rows_backfilled();

$t->sql('ALTER SYSTEM RESET snowflake_pipe.enabled');
$t->settings(accept_release_0_1 => \0);
$t->upgrade;
unlike(slurp_file('/proc/' . $t->worker('P') . '/maps'), qr/\Q$ENV{SFPIPE_RELEASES}/,
	'after the restart, the worker runs the new library');

write_to_all();
wait_for_mirror_of_orders();
$t->wait_until('the backfill to go on', sub { rows_backfilled() > $copied });
is($t->status('P', 'state, last_error'), 'backfilling|', 'the backfill goes on after the update');
is($t->sql("SELECT ok FROM sfpipe_verify('QUIET')"), 't', 'a mirror that 0.1.0 made equals its table');
is($t->sql("SELECT bool_and(ok) FROM sfpipe_check('P')"), 't', 'an updated pipeline passes its checks');
is( $t->sql("SELECT extversion FROM pg_extension WHERE extname = 'snowflake_pipe'"),
	JSON::XS::decode_json(slurp_file('META.json'))->{version},
	'the update leads to the version that META.json names');

write_to_all();
$t->sql("SELECT sfpipe_set('P', 'backfill_rate', '0'); SELECT sfpipe_start('IDLE')");
is(Replay::compare($t, 'P', qw(notes events big)), '', 'the log equals the source after the update');
is(Replay::compare($t, 'IDLE', qw(orders notes)), '', 'a backlog from before the update is decoded after it');
is($t->sql("SELECT count(*) FILTER (WHERE ok) FROM sfpipe_verify('P')"),
	scalar @tables, 'the mirrors equal the source after the update');

$t->sql("SELECT sfpipe_start('LATE')");
is(Replay::compare($t, 'LATE', 'docs'), '', "after the update, a record's rows keep the positions that 0.1.0 gave them");
$t->sql("SELECT sfpipe_set('LATE', 'on_oversize_value', 'split');
	COPY (SELECT n, repeat('x', 4200000) FROM generate_series(5, 6) n) TO '$copy_file' (FORMAT binary); $copy_large");
is(Replay::compare($t, 'LATE', 'docs'), '', "a later record's rows can all be split");
$t->sql("SELECT sfpipe_drop('LATE')");

my @rows = $t->landed('P');
my %read;
$read{ $_->{new}{id} }++ for grep { $_->{op} eq 'R' && $_->{source} eq 'public.big' } @rows;
is(scalar(grep { $_->{op} eq 'T' } @rows), scalar @tables, 'no copy started over');
is(scalar(grep { $_ > 1 } values %read), 0, 'no row was copied twice');
is(scalar(grep { exists $_->{new}{secret} } @rows), 0, 'an excluded column stayed out');
is($t->sql('SELECT code, message FROM sfpipe_errors'), '', 'no error was recorded');

my $access = 'SELECT store, region, endpoint, key_id, secret FROM sfpipe.store_access LEFT JOIN sfpipe.store_secret USING (connection, store)';
is($t->sql($access), 's3|eu-west-1|https://store.example|key|bucket-secret', 'the access to a bucket survives the update');
$t->sql('CREATE DATABASE restored');
is($t->node->safe_psql('restored', "$old_dump $access") =~ s/^\s+//r, 's3|eu-west-1|https://store.example||', "a dump of 0.1.0 restores, with its bucket's settings");

is($t->sql("SET ROLE operator; SELECT state FROM sfpipe_status WHERE name = 'P'"),
	'streaming', "users' grants survive the update");
is($t->sql('SELECT count(*) FROM dashboard'), 3, "users' views survive the update");
my ($dump) = run_command([ 'pg_dump', '--schema-only', $t->node->connstr('postgres') ]);
like($dump, qr/GRANT ALL ON FUNCTION public.sfpipe_stop.* TO operator/, "pg_dump still has users' grants");

$t->snowflake('CREATE ROLE READER; GRANT SELECT ON TABLE ANALYTICS.QUIET.ORDERS TO ROLE READER');
$t->sql(q{SELECT sfpipe_set('QUIET', option, value) FROM (VALUES ('mirror_types', 'native'), ('mirror_metadata', 'on'),
		('heartbeat_interval', '1s'), ('mirror_schema', 'QUIET_{schema}')) o(option, value);
	SELECT sfpipe_set_table('QUIET', 'orders', 'history', 'on'); UPDATE orders SET total = 25 WHERE id = 50});
$t->wait_until('a heartbeat', sub { grep { $_->{op} eq 'H' } $t->landed('QUIET') });
$t->catch_up('QUIET');
is( $t->snowflake(q{SELECT MAX(total)::NUMBER, count(*) - count(_sfpipe_synced_at),
		(SELECT count(*) FROM ANALYTICS.QUIET_PUBLIC.ORDERS_HISTORY WHERE id = 50),
		(SELECT count(mirror_as_of) FROM ANALYTICS.QUIET._SFPIPE_QUIET_FRESHNESS) FROM ANALYTICS.QUIET_PUBLIC.ORDERS}),
	'25|0|2|1', 'a mirror that 0.1.0 made gets native types, metadata, a history, a schema and its freshness');
like($t->snowflake('SHOW GRANTS ON TABLE ANALYTICS.QUIET_PUBLIC.ORDERS'), qr/READER/, 'that mirror keeps its grants');

$t->sql('DROP OWNED BY operator');
Updated::is_like_fresh($t);

done_testing();
