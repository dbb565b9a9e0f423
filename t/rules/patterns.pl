# exclude_columns_like keeps columns out by their names, in present and future tables.
use strict;
use warnings;

use PipeTest;
use PostgreSQL::Test::Utils;
use Replay;
use Test::More;

my $t = PipeTest->new(settings => { commit_delay => 0, max_channel_requests => 0 });
my $pipe = 'P';

sub leaks { return scalar grep { $_->[1] =~ /hush/ } $t->landed_lines($pipe); }
sub copies { return scalar grep { $_->{op} eq 'T' && $_->{meta} && $_->{source} eq $_[0] } $t->landed($pipe); }
sub table { return $t->sql("SELECT $_[1] FROM sfpipe_tables WHERE relation = '$_[0]'::regclass"); }

# The tables have arrived with the columns id and v, and no secret has.
sub is_kept_out
{
	my ($what, @tables) = @_;
	my @public = map { [ $_, "SELECT json_build_object('id', id, 'v', v) FROM $_" ] } @tables;
	return is(Replay::compare($t, 'P', @public) . leaks(), '0', $what);
}

$t->create_pipeline('P', '', commit_poll_interval => '10ms', max_channel_requests => 0, exclude_columns_like => '%password%, SSN');
$t->sql(q{CREATE SCHEMA app; SELECT sfpipe_add_schema('P', 'app');
	CREATE TABLE app.users (id int PRIMARY KEY, v int, "PasswordHash" text, ssn text);
	INSERT INTO app.users VALUES (1, 1, 'hush', 'hush'); ALTER TABLE app.users RENAME ssn TO number; SELECT sfpipe_start('P')});
is_kept_out('patterns match in any letter case, and a name from before the first start', 'app.users');

$t->sql(q{ALTER TABLE app.users ADD password_hash_new text DEFAULT 'hush'; UPDATE app.users SET v = 2;
	CREATE TABLE app.users_backup (LIKE app.users INCLUDING ALL); ALTER TABLE app.users_backup DROP number;
	INSERT INTO app.users_backup VALUES (1, 1, 'hush')});
is_kept_out('a new column and a new table are matched', 'app.users', 'app.users_backup');

$t->sql(q{CREATE ROLE app; GRANT USAGE ON SCHEMA app TO app; ALTER TABLE app.users OWNER TO app; SET ROLE app;
	ALTER TABLE app.users RENAME password_hash_new TO a; ALTER TABLE app.users RENAME a TO b; UPDATE app.users SET v = 3;
	BEGIN; ALTER TABLE app.users ADD old_password text; ALTER TABLE app.users RENAME old_password TO c;
	UPDATE app.users SET c = 'hush'; COMMIT});
is_kept_out('a column stays out through renames, also if it matched only within a transaction', 'app.users');
is(copies('app.users'), 1, 'no DDL on columns that are kept out copies the table');

$t->sql(q{CREATE TABLE app.events (id int PRIMARY KEY, v int, password text) PARTITION BY LIST (id);
	ALTER TABLE app.events RENAME password TO p; CREATE TABLE app.events_1 PARTITION OF app.events FOR VALUES IN (1);
	INSERT INTO app.events VALUES (1, 1, 'hush'); ALTER TABLE app.events DETACH PARTITION app.events_1;
	CREATE TABLE app.child (PRIMARY KEY (id)) INHERITS (app.events_1); INSERT INTO app.child VALUES (2, 2, 'hush')});
is_kept_out('a renamed column stays out of a detached partition and of a new child', 'app.child');
$t->sql(q{DROP TABLE app.child; CREATE TABLE app.other (id int PRIMARY KEY, v int, p text) PARTITION BY LIST (id);
	ALTER TABLE app.other ATTACH PARTITION app.events_1 FOR VALUES IN (1)});
is_kept_out('a renamed column stays out when its table becomes a partition', 'app.other');

$t->sql(q{BEGIN; ALTER TABLE app.users RENAME TO users_old; CREATE TABLE app.users (LIKE app.users_old INCLUDING ALL);
	INSERT INTO app.users TABLE app.users_old; COMMIT});
is_kept_out('renamed columns stay out of a table that takes the name', 'app.users', 'app.users_old');
is($t->sql("SELECT count(*) > 0, count(*) FILTER (WHERE l ~ 'hush') FROM sfpipe_preview('P', 100) l"), 't|0', 'a preview has no such column');

$t->stop_pipeline('P');
$t->sql("SELECT pg_drop_replication_slot(slot_name) FROM sfpipe_status; SELECT sfpipe_resync('P')");
is_kept_out('renamed columns stay out across a lost slot', 'app.users', 'app.users_old', 'app.other');

# A rename that cannot see the pattern yet.
$t->sql("CREATE TABLE app.race (id int PRIMARY KEY, v int, pin text)");
my $migration = $t->node->background_psql('postgres');
$migration->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
my $before = copies('app.users');
$t->sql("SELECT sfpipe_set('P', 'exclude_columns_like', '%password%, ssn, pin')");
$migration->query_safe("ALTER TABLE app.race RENAME pin TO n; INSERT INTO app.race VALUES (1, 1, 'hush'); COMMIT");
$migration->quit;
is_kept_out('a column stays out if its rename began before the pattern', 'app.race');
is(copies('app.users'), $before, 'a new pattern does not copy a table that it does not concern');

$t->sql(q{BEGIN; ALTER TABLE app.race ADD code text; SELECT sfpipe_set_table('P', 'race', 'exclude_columns', 'code');
	UPDATE app.race SET code = 'hush', v = 2; COMMIT});
is_kept_out('a migration can add a column, exclude it and fill it in one transaction', 'app.race');

$t->sql("CREATE TABLE app.people (ssn text PRIMARY KEY, v int); ALTER TABLE app.people REPLICA IDENTITY FULL;
	INSERT INTO app.people VALUES ('hush', 1); UPDATE app.people SET v = 2");
$t->catch_up('P');
like(table('app.people', 'state, problem, hint') . leaks(), qr/^failed\|its key column "ssn" matches exclude_columns_like\|.*insert_only.*0$/,
	'a pattern that matches a key fails the table, and says what to do');
$t->sql("SELECT sfpipe_set_table('P', 'people', 'insert_only', 'true')");
$t->catch_up('P');
is(table('app.people', 'state, rows_backfilled') . leaks(), 'streaming|10', 'insert_only is a cure');
like($t->error_of("BEGIN; SELECT sfpipe_set('P', 'exclude_columns_like', '%password%, ssn, pin, i_'); ROLLBACK"),
	qr/WARNING:  table app.users is no longer captured: its key column "id"/, 'setting such a pattern warns at once');

$t->sql("SELECT sfpipe_stop('P'); ALTER TABLE app.race DROP n; CREATE DATABASE restored");
my ($dump) = run_command([ 'pg_dump', $t->node->connstr('postgres') ]);
$t->{dbname} = 'restored';
$t->sql($dump);
$t->create_pipe($pipe = 'RESTORED', 'RESTORED_LOG');
$t->sql("SELECT sfpipe_set('P', 'pipe', '$pipe'), sfpipe_set('P', 'log_table', 'RESTORED_LOG'); SELECT sfpipe_start('P')");
$t->catch_up('P');
is(table('app.users_old', 'state, rows_backfilled') . leaks(), 'streaming|10', 'renamed columns stay out after a restore');

like($t->error_of("SELECT sfpipe_set('P', 'exclude_columns_like', '%password%')"),
	qr/WARNING:  these columns of app.users will now be sent: number$/m, 'taking a pattern away names the columns that it frees');
$t->catch_up('P');
is(scalar(grep { $_->{source} eq 'app.users' && $_->{new}{number} } grep { $_->{source} } $t->landed($pipe)), 1,
	'a freed column arrives with its old values');

done_testing();
