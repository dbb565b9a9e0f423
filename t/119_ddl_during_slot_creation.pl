# PostgreSQL can overlook DDL that commits while a new slot waits for older transactions, and then
# decode with the catalog as it was before.
use strict;
use warnings;

use IPC::Run;
use PipeTest;
use Test::More;
use UpstreamTest;

my $conf = 'max_prepared_transactions = 2';

sub hold_xid { my ($t, $name) = @_; return $t->source_sql("BEGIN; SELECT txid_current(); PREPARE TRANSACTION '$name'"); }

sub wait_for_slot_to_await
{
	my ($t, $name) = @_;
	return $t->wait_until("the slot to wait for the $name transaction", sub {
		$t->source_sql("SELECT 1 FROM pg_locks JOIN pg_prepared_xacts ON transactionid = transaction WHERE gid = '$name' AND NOT granted") });
}

sub start_across
{
	my ($t, $pipe, $ddl, $after) = @_;

	hold_xid($t, 'first');
	my $start = IPC::Run::start([ 'psql', '-Xc', "SELECT sfpipe_start('$pipe')", $t->node->connstr('postgres') ], '>&', \my $output);
	wait_for_slot_to_await($t, 'first');
	hold_xid($t, 'second');
	$t->source_sql("$ddl; COMMIT PREPARED 'first'");
	wait_for_slot_to_await($t, 'second');
	$t->source_sql("INSERT INTO t (id) VALUES (1); COMMIT PREPARED 'second'");
	$t->source_sql($after);
	return $start->finish;
}

sub is_mirrored
{
	my ($t, $pipe, $what) = @_;
	$t->source_sql('INSERT INTO t (id) VALUES (3)');
	$t->catch_up($pipe);
	return is($t->snowflake("SELECT * FROM ANALYTICS.$pipe.T ORDER BY 1"), $t->source_sql('SELECT * FROM t ORDER BY 1'), $what);
}

my $t = PipeTest->new(conf => $conf);
my %ddl = (
	RENAMED_LABEL => q{ALTER TYPE mood RENAME VALUE 'calm' TO 'quiet'},
	TRUNCATED => 'TRUNCATE t',
	WIDENED => 'ALTER TABLE t ADD added int DEFAULT 7');
for my $pipe (sort keys %ddl)
{
	$t->sql(q{CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE t (id int PRIMARY KEY, mood mood DEFAULT 'calm')});
	$t->create_pipeline($pipe, 't', mirror_schema => $pipe);
	start_across($t, $pipe, $ddl{$pipe}, 'INSERT INTO t (id) VALUES (2)');
	is_mirrored($t, $pipe, "a local slot knows of $ddl{$pipe}");
	$t->sql("SELECT sfpipe_drop('$pipe'); DROP TABLE t; DROP TYPE mood");
}

# An upstream's slot is beyond our reach.  A server that has the bug stops at the second row.
$t = UpstreamTest->new(upstream => { conf => $conf });
$t->source_sql('CREATE TABLE t (id int PRIMARY KEY)');
$t->create_pipeline('P', 't', mirror_schema => 'P');
start_across($t, 'P', 'TRUNCATE t', 'INSERT INTO t VALUES (2)');
my $state = $t->wait_until('an outcome', sub { ($t->status('P', 'state') =~ /^(streaming|failed)$/)[0] });
SKIP:
{
	skip 'needs an upstream that overlooks the DDL', 1 if $state ne 'failed';
	like($t->status('P', 'last_error, hint'), qr/could not map.*sfpipe_resync/, "an upstream's decoder that is stuck fails the pipeline");
	$t->sql("SELECT sfpipe_resync('P')");
}
is_mirrored($t, 'P', 'and the mirror ends equal');

done_testing();
