# Each kind of DDL is followed, copied again or flagged at its commit, with no later write.
use strict;
use warnings;

use PipeTest;
use Replay;
use Test::More;

my $t = PipeTest->new(settings => { commit_delay => 0, max_channel_requests => 0 },
	conf => 'max_prepared_transactions = 1');
my %quick = (commit_poll_interval => '10ms', max_channel_requests => 0);
my $seen = 0;

# Runs the statements, and checks the kinds of rows that they cause, and the tables.
sub causes
{
	my ($sql, $expected, @tables) = @_;
	$t->sql($sql);
	my $differences = Replay::compare($t, 'P', @tables);
	my @rows = $t->landed('P');
	my $ops = join '', map { $_->{op} eq 'T' && $_->{part} ? 't' : $_->{op} } @rows[ $seen .. $#rows ];
	$seen = @rows;
	return is(($ops =~ s/([RIUD])\1+/$1/gr) . $differences, $expected, $sql =~ s/\s+/ /gr);
}

sub state_of { return $t->sql("SELECT state, problem, hint FROM sfpipe_tables WHERE relation = '$_[0]'::regclass"); }

$t->sql("CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE pair AS (a int); CREATE DOMAIN moods AS mood[];
	CREATE TABLE t (id int PRIMARY KEY, v varchar(9), at timestamp, m moods, p pair);
	INSERT INTO t VALUES (1, 'a', NULL, '{sad}', ROW(1)), (2, 'b', NULL, NULL, NULL)");
$t->start_pipeline('P', 't', %quick);
causes('SELECT', 'STRC', 't');

causes($_, 'S', 't') for (
	"ALTER TABLE t ADD w int DEFAULT 7",
	'ALTER TABLE t ADD n int',
	'ALTER TABLE t RENAME w TO x',
	'ALTER TABLE t DROP x, ADD x text',
	'ALTER TABLE t ALTER v TYPE text',
	'ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, v)',
	'ALTER DOMAIN moods RENAME TO feelings');
causes($_, '', 't') for (
	'VACUUM FULL t',
	'CLUSTER t USING t_pkey',
	'REINDEX TABLE CONCURRENTLY t',
	'ANALYZE t; CREATE INDEX ON t (n); ALTER TABLE t ALTER n SET DEFAULT 1',
	"ALTER TYPE mood ADD VALUE 'glad'",
	'VACUUM FULL');
if ($t->sql("SELECT 1 FROM pg_available_extensions WHERE name = 'pg_repack'"))
{
	$t->sql('CREATE EXTENSION pg_repack');
	$t->node->command_like([ 'sh', '-c', 'pg_repack -t t postgres 2>&1' ], qr/repacking/, 'pg_repack');
	causes('DROP EXTENSION pg_repack', '', 't');
}
causes('BEGIN; ALTER TABLE t ALTER id TYPE int USING id + 10; UPDATE t SET n = 6; COMMIT', 'USTRC', 't');
causes($_, 'STRC', 't') for (
	'ALTER TABLE t ALTER id TYPE int USING id + 10',
	'ALTER TABLE t ADD r int DEFAULT (random() * 9)::int',
	'ALTER TABLE t ADD g int GENERATED ALWAYS AS (id * 2) STORED',
	'ALTER TABLE t ADD s serial',
	"SET TimeZone = 'UTC'; ALTER TABLE t ALTER at TYPE timestamptz",
	'BEGIN; ALTER TABLE t ADD c int DEFAULT 3; CLUSTER t USING t_pkey; COMMIT',
	"ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'",
	'ALTER TYPE pair RENAME ATTRIBUTE a TO b',
	'ALTER TYPE pair ADD ATTRIBUTE c int',
	'BEGIN; ALTER TABLE t SET UNLOGGED; UPDATE t SET n = 5; ALTER TABLE t SET LOGGED; COMMIT',
	'BEGIN; ALTER TABLE t REPLICA IDENTITY NOTHING; UPDATE t SET id = id + 100;
		ALTER TABLE t REPLICA IDENTITY DEFAULT; COMMIT',
	"SELECT sfpipe_resync('P', 't')");
causes('BEGIN; ALTER TABLE t SET UNLOGGED; DELETE FROM t; ALTER TABLE t SET LOGGED; COMMIT', 'STC', 't');
causes("INSERT INTO t (id, v) VALUES (1, 'a'), (2, 'b')", 'I', 't');

# Values that went out in the middle of a transaction, and read differently at its end.
causes($_, 'SUSTRC', 't') for (
	"BEGIN; ALTER TABLE t ADD z timestamp; UPDATE t SET z = 'infinity';
		SET TimeZone = 'UTC'; ALTER TABLE t ALTER z TYPE timestamptz; COMMIT",
	"BEGIN; ALTER TABLE t DROP z; UPDATE t SET n = 1 WHERE id = 1; ALTER TYPE mood RENAME VALUE 'blue' TO 'low';
		UPDATE t SET m = '{low}'; ALTER TYPE mood RENAME VALUE 'low' TO 'blue'; COMMIT");

# Renaming a label or a field does not wait for the transactions that have written one.
for my $own_ddl ('', 'ALTER TABLE t ALTER n DROP DEFAULT;')
{
	my ($from, $to) = $own_ddl ? qw(merry glad) : qw(glad merry);
	$t->sql("BEGIN; $own_ddl UPDATE t SET m = '{$from}'; PREPARE TRANSACTION 'open';
		ALTER TYPE mood RENAME VALUE '$from' TO '$to'");
	causes("COMMIT PREPARED 'open'", 'STUC', 't');
}

causes('CREATE SCHEMA "Ünï"; ALTER TABLE t SET SCHEMA "Ünï"', 'S', '"Ünï".t');
causes('ALTER SCHEMA "Ünï" RENAME TO app', 'S', 'app.t');
causes('ALTER TABLE app.t SET SCHEMA public', 'S', 't');
causes('CREATE TABLE fresh (id int PRIMARY KEY, secret text); INSERT INTO fresh VALUES (9);
	BEGIN; ALTER TABLE t RENAME TO t_old; ALTER TABLE fresh RENAME TO t; COMMIT', 'SSTRC', 't', 't_old');
causes('DROP TABLE t_old', 'S', 't');
is(($t->landed('P'))[-1]{meta}{dropped}, 1, 'a dropped table says so');
causes('DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, secret text)', 'SSTC', 't');

# A table that cannot go on is flagged, the others continue, and its cure copies it again.
causes("CREATE TABLE other (id int PRIMARY KEY); SELECT sfpipe_add_table('P', 'other')", 'STC');
causes('ALTER TABLE t DROP CONSTRAINT t_pkey; INSERT INTO t VALUES (1); UPDATE t SET id = 2;
	INSERT INTO other VALUES (1)', 'SI', 'other');
like(state_of('t'), qr/^failed\|it has no usable replica identity\|Give it/, 'with the reason and the cure');
ok(($t->landed('P'))[-2]{meta}{failed}, 'the log says that it failed');
causes('ALTER TABLE t ADD PRIMARY KEY (id)', 'STRC', 't');
causes('ALTER TABLE t SET UNLOGGED', 'S');
like(state_of('t'), qr/^failed\|it is unlogged/, 'likewise when it is no longer logged');
causes('ALTER TABLE t SET LOGGED', 'STRC', 't');

# An excluded column stays behind, under whichever name or number.
my $public = [ 't', 'SELECT json_build_object($$id$$, id) FROM t WHERE id > 0' ];
causes("ALTER TABLE t REPLICA IDENTITY FULL;
	SELECT sfpipe_add_table('P', 't', exclude_columns => '{secret}', row_filter => 'id > 0')", 'STRC', $public);
my $since = $seen;
causes("UPDATE t SET secret = 'hush', id = -id", 'D', $public);
causes('UPDATE t SET id = -id', 'I', $public);
causes("ALTER TABLE t RENAME secret TO hidden; ALTER TABLE t ADD secret text DEFAULT 'hush';
	UPDATE t SET id = id + 1", 'U', $public);
my @lines = map { $_->[1] } $t->landed_lines('P');
unlike("@lines[ $since .. $#lines ]", qr/hush|secret|hidden/, 'an excluded column never leaves the server');
causes("SELECT sfpipe_remove_table('P', 't'); UPDATE t SET id = 7", 'S');

$t->{lenient} = qr/entering/;
causes("CREATE TABLE entering (id int PRIMARY KEY, big text); ALTER TABLE entering ALTER big SET STORAGE EXTERNAL;
	INSERT INTO entering VALUES (-1, repeat('x', 3000));
	SELECT sfpipe_add_table('P', 'entering', row_filter => 'id > 0')", 'STC');
causes('UPDATE entering SET id = 1', 'IR', 'entering');

# A filter that has lost a function or a field stops its own table alone.
my $function = "CREATE FUNCTION wanted(int) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT true'";
my $choose = "SELECT sfpipe_add_table('P', 'picky', row_filter => 'wanted((p).c)')";
causes("$function; CREATE TABLE picky (id int PRIMARY KEY, p pair); ALTER TABLE picky REPLICA IDENTITY FULL;
	$choose", 'STC');
causes("DROP FUNCTION wanted; $function; INSERT INTO picky VALUES (1); INSERT INTO other VALUES (2)", 'SI', 'other');
like(state_of('picky'), qr/^failed\|a function or field .* was dropped\|Choose/, 'a new function is not the old one');
causes($choose, 'STRC', 'picky');
causes('ALTER TYPE pair DROP ATTRIBUTE c', 'S');
like(state_of('picky'), qr/^failed\|a function or field/, 'dropping a field that a filter reads fails the table');
causes('DROP TABLE picky', 'S');

causes("BEGIN; CREATE TABLE quiet (id int PRIMARY KEY); INSERT INTO quiet VALUES (1);
	SELECT sfpipe_add_table('P', 'quiet', backfill => false); INSERT INTO quiet VALUES (2); COMMIT",
	'SI', [ 'quiet', 'SELECT to_json(q) FROM quiet q WHERE id = 2' ]);

causes("CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (PRIMARY KEY (id), v int) INHERITS (parent);
	INSERT INTO child VALUES (1, 1); SELECT sfpipe_add_table('P', 'parent')", 'SSTTRCC',
	[ 'parent', 'SELECT to_json(p) FROM ONLY parent p' ], 'child');

# Partitions ("t" is a T row for one of them).
causes("CREATE TABLE parted (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
	CREATE TABLE p0 PARTITION OF parted FOR VALUES FROM (0) TO (10); INSERT INTO parted VALUES (1), (2);
	SELECT sfpipe_add_table('P', 'parted')", 'STRC', 'parted');
causes(@$_, 'parted') for (
	[ 'BEGIN; CREATE TABLE p1 PARTITION OF parted FOR VALUES FROM (10) TO (20);
		INSERT INTO parted VALUES (11); COMMIT', 'I' ],
	[ 'UPDATE parted SET id = 12 WHERE id = 2', 'DI' ],
	[ "CREATE TABLE mid (v text, id int NOT NULL) PARTITION BY HASH (id);
		CREATE TABLE p2 PARTITION OF mid FOR VALUES WITH (MODULUS 1, REMAINDER 0); INSERT INTO mid VALUES ('a', 21);
		ALTER TABLE parted ATTACH PARTITION mid FOR VALUES FROM (20) TO (30)", 'tRC' ],
	[ "ALTER TABLE parted ADD w int DEFAULT 4", 'S' ],
	[ 'CREATE TABLE p3 (LIKE parted); INSERT INTO p3 VALUES (31); ALTER TABLE p3 ADD x int DEFAULT 9;
		BEGIN; ALTER TABLE parted ADD x int; ALTER TABLE parted ATTACH PARTITION p3 FOR VALUES FROM (30) TO (40);
		COMMIT', 'StRC' ],
	[ 'TRUNCATE p0', 't' ],
	[ 'ALTER TABLE parted DETACH PARTITION p1 CONCURRENTLY', 't' ],
	[ 'DROP TABLE p2', 't' ],
	[ 'TRUNCATE parted', 'T' ]);
causes('ALTER TABLE p0 REPLICA IDENTITY NOTHING', 'S');
like(state_of('parted'), qr/its partition public.p0 has no usable/, 'each partition needs an identity');
causes("ALTER TABLE p0 REPLICA IDENTITY DEFAULT", 'STC', 'parted');
causes("INSERT INTO parted VALUES (3); SELECT sfpipe_add_table('P', 'parted', keep_history => true)", 'I');
causes('DROP TABLE p0', '');

causes("CREATE TABLE app.a (id int PRIMARY KEY); SELECT sfpipe_add_schema('P', 'app')", 'STC', 'app.a');
causes('BEGIN; CREATE TABLE app.b AS SELECT 1 AS id; ALTER TABLE app.b ADD PRIMARY KEY (id); COMMIT', 'STRC', 'app.b');
causes('CREATE TABLE app.c (id int); CREATE UNLOGGED TABLE app.d (id int PRIMARY KEY); CREATE VIEW app.e AS SELECT', '');

# A detach that is left pending: the partition belongs to one table at a time.
causes('BEGIN; CREATE TABLE app.leaf (id int PRIMARY KEY); INSERT INTO app.leaf VALUES (1);
	CREATE TABLE app.root (id int PRIMARY KEY) PARTITION BY LIST (id);
	ALTER TABLE app.root ATTACH PARTITION app.leaf FOR VALUES IN (1, 2); COMMIT', 'STRC', 'app.root');
my ($reader, $detacher) = map { $t->node->background_psql('postgres', on_error_stop => 0) } 1 .. 2;
$reader->query_safe('BEGIN; SELECT FROM app.root');
$detacher->query_until(qr/sent/, "\\echo sent\nALTER TABLE app.root DETACH PARTITION app.leaf CONCURRENTLY;\n");
$t->wait_until('the detach to wait', sub {
	$t->sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'virtualxid'") });
$_->quit for $detacher, $reader;
$t->sql('CREATE TABLE app.next PARTITION OF app.root FOR VALUES IN (3)');
is(Replay::compare($t, 'P', 'app.root'), '', 'a partition that is being detached is gone');
$t->sql('ALTER TABLE app.root DETACH PARTITION app.leaf FINALIZE; INSERT INTO app.leaf VALUES (2)');
is(Replay::compare($t, 'P', 'app.root', 'app.leaf'), '', 'a detached partition goes on as a table of its schema');
$seen = $t->landed('P');

like($t->error_of("SELECT sfpipe_add_table('P', 'app.next')"), qr/is a partition of app.root, which is captured/,
	"a partition's own rule would have no effect");
causes("SELECT sfpipe_remove_table('P', 'app.root'); CREATE TABLE app.last PARTITION OF app.root DEFAULT;
	INSERT INTO app.root VALUES (3), (4)", 'S');

# A rule goes with a name, so a table that does not fit it is held back only while it has that name.
$t->sql("CREATE TABLE app.f (id int PRIMARY KEY, secret text);
	SELECT sfpipe_add_table('P', 'app.f', exclude_columns => '{secret}'); DROP TABLE app.f");
$t->catch_up('P');
$seen = $t->landed('P');
causes('ALTER TABLE app.b RENAME TO f', 'S');
causes('ALTER TABLE app.f RENAME TO b', 'STRC', 'app.b');
causes('ALTER TABLE app.a SET SCHEMA public; INSERT INTO a VALUES (1)', 'S');

$t->create_pipe('F', 'FLAT', 'id NUMBER, big VARCHAR');
$t->define_pipeline('F', 'entering', %quick, layout => 'flat');
$t->sql("SELECT sfpipe_start('F')");
$t->catch_up('F');
$t->sql('UPDATE entering SET id = 2');
$t->catch_up('F');
is(join(' ', map { $_->{_sfpipe_op} . length($_->{big} // '') } $t->landed('F')),
	'T0 R3000 D0 I0 R3000', 'in the flat layout, TOASTed values follow a row to its new key');
$t->sql("SELECT sfpipe_drop('F')");

# Roles belong to all databases, and can be changed from any.
$t->sql("SELECT sfpipe_drop('P'); CREATE ROLE loader IN ROLE pg_read_all_data;
	UPDATE sfpipe.connection SET owner = 'loader'");
$t->create_pipeline('R', 'other', %quick);
$t->sql("UPDATE sfpipe.pipeline SET owner = 'loader'; SELECT sfpipe_start('R')");
$t->catch_up('R');
$t->node->safe_psql('template1', 'BEGIN; CREATE TEMP TABLE x AS SELECT 1; REVOKE pg_read_all_data FROM loader; COMMIT');
$t->sql('INSERT INTO other VALUES (3)');
$t->catch_up('R');
like(state_of('other'), qr/^failed\|the pipeline's owner may not read/, 'a revocation in another database fails the table');
$t->node->safe_psql('template1', 'GRANT pg_read_all_data TO loader');
is(Replay::compare($t, 'R', 'other'), '', 'a grant in another database cures the table');

# Names and values of another server encoding arrive in UTF-8.
$t->sql("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0");
$t->{dbname} = 'latin';
local $ENV{PGCLIENTENCODING} = 'UTF8';
$t->sql('CREATE EXTENSION snowflake_pipe; CREATE TABLE "Größe" ("ä" text PRIMARY KEY);
	INSERT INTO "Größe" VALUES ($$é$$)');
$t->create_connection('default');
$t->start_pipeline('L', '"\"Größe\""', %quick);
$t->catch_up('L');
$t->sql('ALTER TABLE "Größe" ADD "ö" text DEFAULT $$u$$; INSERT INTO "Größe" VALUES ($$ß$$)');
is(Replay::compare($t, 'L', '"Größe"'), '', 'LATIN1');

# A byte that the encoding gives no meaning, in a name and in a default.
$t->sql("CREATE DATABASE windows ENCODING 'WIN1252' TEMPLATE template0");
$t->{dbname} = 'windows';
$t->sql('CREATE EXTENSION snowflake_pipe; CREATE TABLE t (id int PRIMARY KEY)');
$t->create_connection('default');
$t->start_pipeline('W', 't', %quick);
$t->sql(q{DO $$ BEGIN EXECUTE format('ALTER TABLE t ADD %I text DEFAULT %1$L', chr(129)); END $$});
$t->catch_up('W');
like(join('', map { $_->[1] } $t->landed_lines('W')),
	qr/"name":"\xEE\xBE\x81".*"fill":"\\uef81"/, 'is sent as its stand-in');

done_testing();
