# Columns and rows that a rule holds back stay on the server, whatever is done to their table.
use strict;
use warnings;

use PipeTest;
use PostgreSQL::Test::Utils;
use Replay;
use Test::More;

my $t = PipeTest->new(settings => { commit_delay => 0, max_channel_requests => 0 });
my %quick = (commit_poll_interval => '10ms', max_channel_requests => 0);
my $name = 'P';

sub leaks { return scalar grep { $_->[1] =~ /hush/ } $t->landed_lines($name); }
sub state_of { return $t->sql("SELECT state, problem FROM sfpipe_tables WHERE relation = '$_[0]'::regclass"); }

# The tables have arrived with their public rows and columns, and nothing else has.
sub is_restricted
{
	my ($what, @tables) = @_;
	my @public = map { [ $_, "SELECT json_build_object('id', id, 'region', region) FROM $_ WHERE region = 'open'" ] } @tables;
	return is(Replay::compare($t, $name, @public) . leaks(), '0', $what);
}

# Each partition has its columns in another order than its table.
sub partition
{
	my ($table, $number) = @_;
	my $low = $number * 10;
	return "CREATE TABLE app.$table$number (region text, secret text, id int PRIMARY KEY);
		ALTER TABLE app.$table$number REPLICA IDENTITY FULL;
		INSERT INTO app.$table$number VALUES ('open', 'hush', $low), ('hush', 'hush', $low + 1);
		ALTER TABLE app.$table ATTACH PARTITION app.$table$number FOR VALUES FROM ($low) TO ($low + 10);";
}
my $columns = '(id int PRIMARY KEY, secret text, region text)';
my $restrictions = "exclude_columns => '{secret}', row_filter => 'region = ''open'''";

$t->create_pipeline('P', '', %quick);
$t->sql("CREATE SCHEMA app; CREATE SCHEMA archive; CREATE TABLE app.e $columns PARTITION BY RANGE (id);"
	  . join('', map { partition('e', $_) } 1 .. 7)
	  . "SELECT sfpipe_add_table('P', 'app.e', $restrictions); SELECT sfpipe_add_schema('P', 'app');
	ALTER TABLE app.e DETACH PARTITION app.e1; SELECT sfpipe_start('P')");
is_restricted('a partition that is detached before the first start', 'app.e', 'app.e1');

$t->sql("CREATE ROLE app; GRANT USAGE ON SCHEMA app TO app; ALTER TABLE app.e OWNER TO app;
	SET ROLE app; ALTER TABLE app.e DETACH PARTITION app.e2; RESET ROLE; UPDATE app.e2 SET secret = 'hush!'");
is_restricted('a partition that the application detaches', 'app.e', 'app.e2');
$t->sql('ALTER TABLE app.e DETACH PARTITION app.e3 CONCURRENTLY');
is_restricted('a partition that is detached concurrently', 'app.e3');

$t->sql('BEGIN; ALTER TABLE app.e DETACH PARTITION app.e4; ALTER TABLE app.e4 SET SCHEMA archive; COMMIT');
$t->catch_up('P');
is(state_of('archive.e4'), '', 'a detached partition outside the schema is not captured');
$t->sql('ALTER TABLE archive.e4 RENAME TO back; ALTER TABLE archive.back SET SCHEMA app');
is_restricted('a detached partition that comes back under another name', 'app.back');

$t->sql('ALTER TABLE app.e ATTACH PARTITION app.e2 FOR VALUES FROM (20) TO (30)');
is_restricted('a partition that is attached again', 'app.e');

$t->sql('ALTER TABLE app.e RENAME secret TO hidden; ALTER TABLE app.e DETACH PARTITION app.e5');
is_restricted('a partition whose excluded column was renamed', 'app.e5');

$t->sql("CREATE TABLE app.parent $columns; CREATE TABLE app.child (PRIMARY KEY (id)) INHERITS (app.parent);
	ALTER TABLE app.parent REPLICA IDENTITY FULL; ALTER TABLE app.child REPLICA IDENTITY FULL;
	SELECT sfpipe_add_table('P', 'app.parent', $restrictions);
	INSERT INTO app.child VALUES (1, 'hush', 'open'), (2, 'hush', 'hush');
	ALTER TABLE app.child NO INHERIT app.parent; DROP TABLE app.parent");
is_restricted('a child that no longer inherits', 'app.child');

$t->sql("CREATE TABLE app.open $columns PARTITION BY RANGE (id);
	ALTER TABLE app.open ATTACH PARTITION app.e1 FOR VALUES FROM (10) TO (20); UPDATE app.e1 SET secret = 'hush!'");
$t->catch_up('P');
is(state_of('app.open') . leaks(), 'failed|its partition app.e1 has columns or rows that are held back0',
	'a table fails rather than send what was held back of its new partition');
$t->sql("SELECT sfpipe_add_table('P', 'app.open', $restrictions)");
is_restricted('restricting the whole table is the cure', 'app.open');

$t->sql("SELECT sfpipe_remove_table('P', 'app.e'); ALTER TABLE app.e DETACH PARTITION app.e6;
	CREATE TABLE app.unwanted $columns; SELECT sfpipe_remove_table('P', 'app.unwanted');
	CREATE TABLE app.offspring (PRIMARY KEY (id)) INHERITS (app.unwanted); INSERT INTO app.offspring VALUES (1, 'hush')");
$t->catch_up('P');
is(state_of('app.e6') . state_of('app.offspring') . leaks(), '0', 'what descends from a removed table stays out');

# The usual way to partition a table that exists.
$t->sql("BEGIN; ALTER TABLE app.child RENAME TO legacy; CREATE TABLE app.child $columns PARTITION BY RANGE (id);
	ALTER TABLE app.child ATTACH PARTITION app.legacy FOR VALUES FROM (0) TO (10);" . partition('child', 1) . 'COMMIT');
is_restricted("a partitioned table that takes its partition's name", 'app.child');
is(state_of('app.legacy'), '', 'a table that has become a partition is no longer listed');
$t->sql('ALTER TABLE app.child DETACH PARTITION app.child1');
is_restricted('a partition of a table that has its rule by name', 'app.child1');

$t->stop_pipeline('P');
$t->sql("SELECT pg_drop_replication_slot(slot_name) FROM sfpipe_status; SELECT sfpipe_resync('P')");
is_restricted('the restrictions outlast a lost slot', 'app.back', 'app.e3', 'app.e5', 'app.child1');

my $warnings = $t->error_of("BEGIN; SELECT sfpipe_add_table('P', 'app.e3', exclude_columns => '{region}'); ROLLBACK");
like($warnings, qr/WARNING:  these columns of app.e3 were held back, and will now be sent: secret$/m,
	'adding a table again names the columns that it begins to send');
like($warnings, qr/WARNING:  all rows of app.e3 will now be sent, not only those with region = 'open'/,
	'adding a table again names the filter that it drops');
is($t->error_of("SELECT sfpipe_add_table('P', 'app.e3', $restrictions)"), '', 'the same choice again brings no warning');

# The rule of a dropped table is dumped as a bare OID.  Here, another table has that OID.
$t->sql("CREATE TABLE archive.gone (id int PRIMARY KEY); SELECT sfpipe_add_table('P', 'archive.gone')");
$t->sql("CREATE TABLE app.renamed $columns; SELECT sfpipe_add_table('P', 'app.renamed', exclude_columns => '{secret}');
	INSERT INTO app.renamed VALUES (1, 'hush'); ALTER TABLE app.renamed RENAME secret TO hidden");
my $gone = $t->sql("SELECT 'archive.gone'::regclass::oid");
$t->sql("DROP TABLE archive.gone; SELECT sfpipe_stop('P'); CREATE DATABASE restored");
my ($dump) = run_command([ 'pg_dump', $t->node->connstr('postgres') ]);
$t->{dbname} = 'restored';
$t->sql("CREATE TABLE stranger (id int PRIMARY KEY, v text); INSERT INTO stranger VALUES (1, 'hush')");
my $stranger = $t->sql("SELECT 'stranger'::regclass::oid");
is($dump =~ s/\t$gone(?=\s)/\t$stranger/g, 2, 'the dump has the OID of the dropped table');
like($t->error_of($dump), qr/WARNING:  the rule for table archive.gone is not applied to public.stranger/,
	'the restore says that it keeps the two apart');
$name = 'RESTORED';
$t->create_pipe($name, 'RESTORED_LOG');
$t->sql("SELECT sfpipe_set('P', 'pipe', '$name'), sfpipe_set('P', 'log_table', 'RESTORED_LOG'); SELECT sfpipe_start('P')");
$t->catch_up('P');
is(state_of('stranger') . state_of('app.back') . leaks(), 'streaming|0',
	"after a restore, restrictions hold and a dropped table's rule binds to nothing");

is(state_of('app.renamed'), 'failed|its columns or row filter were chosen by names that it no longer has',
	'after a restore, a table fails if its excluded column had been renamed');
$t->sql("SELECT sfpipe_add_table('P', 'app.renamed', exclude_columns => '{hidden}')");
$t->catch_up('P');
is(state_of('app.renamed') . leaks(), 'streaming|0', 'adding it again is the cure');

done_testing();
