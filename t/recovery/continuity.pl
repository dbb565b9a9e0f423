# When continuity cannot be proved, the pipeline stops, and a resync is the cure.
use strict;
use warnings;

use PipeTest;
use Replay;
use Test::More;

my $t = PipeTest->new(init => [ has_archiving => 1 ], settings => { commit_delay => 0.02 });
my $node = $t->node;

$t->sql('CREATE TABLE t (id serial PRIMARY KEY)');
$t->start_pipeline('P', 't', channel => 'mine', commit_poll_interval => '50ms');
my $slot = $t->status('P', 'slot_name');
my $epoch = 1;

sub write_row { return $t->sql('INSERT INTO t DEFAULT VALUES'); }

# Does the damage while the pipeline is stopped.
sub breaks
{
	my ($what, $error, $damage) = @_;
	write_row();
	$t->catch_up('P');
	$t->stop_pipeline('P');
	write_row();
	$damage->();

	my $appends = $t->counter('append');
	for my $call ('start', 'resume')
	{
		$t->sql("SELECT sfpipe_$call('P')");
		$t->wait_for_state('P', 'failed');
		like($t->status('P', 'last_error, hint'), qr/$error.*sfpipe_resync\('P'\)/, "$what: $call fails");
	}
	is($t->counter('append'), $appends, 'nothing was sent');

	$t->sql("SELECT sfpipe_resync('P')");
	is(Replay::compare($t, 'P', 't'), '', 'a resync brings it back whole');
	cmp_ok(($t->landed('P'))[-1]{epoch}, '>', $epoch, 'in a new epoch');
	return $epoch = ($t->landed('P'))[-1]{epoch};
}

sub set_token { return $t->control('open_channel', pipe => 'P', channel => 'MINE', offset_token => $_[0]); }
sub token_at { return sprintf '%08X-%016X-%016X', $epoch, $t->sql("SELECT $_[0] - '0/0'"), 1; }

breaks('a dropped slot', 'is missing', sub { $t->sql("SELECT pg_drop_replication_slot('$slot')") });
breaks('an advanced slot', 'is past where',
	sub { $t->sql("SELECT pg_replication_slot_advance('$slot', pg_current_wal_lsn())") });
breaks('a slot made anew', 'is past where', sub {
	$t->sql("SELECT pg_drop_replication_slot('$slot');
		SELECT pg_create_logical_replication_slot('$slot', 'snowflake_pipe')") });
breaks('a foreign token', 'not ours', sub { set_token('kafka-17') });
breaks('a later epoch', 'not ours', sub { set_token(sprintf '%08X-%016X-%016X', 40, 8, 8) });
is($epoch, 41, 'the epoch after a resync exceeds that of a foreign token');
breaks('a token ahead of the WAL', 'not in this server', sub { set_token(token_at('pg_current_wal_lsn() + 8000')) });
breaks('a token that is no commit', 'not in this server', sub {
	my $token = token_at('pg_current_wal_insert_lsn() + 16');
	write_row();
	set_token($token) });

# With assertions, PostgreSQL 15 crashes if it is told to read from a page's header.
for my $place ([ segment => 0 ], [ page => "current_setting('wal_block_size')::int" ])
{
	my ($unit, $offset) = @$place;
	breaks("a token at the start of a $unit of the WAL", 'not in this server', sub {
		$t->sql("SELECT pg_logical_emit_message(false, 'filler', ''), pg_switch_wal(),
			pg_logical_emit_message(false, 'filler', repeat('x', 100000))");
		write_row();
		set_token(token_at("pg_current_wal_lsn() - (pg_walfile_name_offset(pg_current_wal_lsn())).file_offset + $offset")) });
}
breaks('an older token', 'is behind', sub { set_token(token_at("'0/8'::pg_lsn")) });
breaks('a replaced table', '', sub { $t->control('replace_table', pipe => 'P') });

# Thirty quiet days.
$t->sql("SELECT sfpipe_stop('P'); UPDATE sfpipe.channel SET token_at = now() - interval '31 days'");
$t->control('drop_channels', pipe => 'P');
write_row();
$t->sql("SELECT sfpipe_start('P')");
is(Replay::compare($t, 'P', 't'), '', 'an expired channel is opened again');

$t->control('invalidate_channels', pipe => 'P');
write_row();
is(Replay::compare($t, 'P', 't'), '', 'an invalid channel is opened again');

$t->settings(revoked => ['OPERATE']);
$t->control('invalidate_channels', pipe => 'P');
write_row();
$t->wait_for_state('P', 'failed');
$t->settings(revoked => []);
$t->sql("SELECT sfpipe_resume('P')");
is(Replay::compare($t, 'P', 't'), '', 'a revoked grant stops it, and loses nothing');
is(($t->landed('P'))[-1]{epoch}, $epoch, 'none of these needed a resync');

# Copies of the database leave the original's channel alone.
my $opens = $t->counter('open');
$node->backup('base');
$t->sql("SELECT pg_create_restore_point('then')");
write_row() for 1 .. 5;
$t->sql('SELECT pg_switch_wal()');
$t->catch_up('P');
$node->poll_query_until('postgres', "SELECT count(*) = 0 FROM pg_ls_archive_statusdir() WHERE name LIKE '%.ready'")
  or die 'the set-up timed out';
my $clone = PostgreSQL::Test::Cluster->new('clone');
$clone->init_from_backup($node, 'base');
$clone->append_conf('postgresql.conf', 'archive_mode = off');
$clone->start;
ok($clone->poll_query_until('postgres', "SELECT state = 'failed' FROM sfpipe_status"), 'a base backup fails');
$clone->stop;

my $restored = PostgreSQL::Test::Cluster->new('restored');
$restored->init_from_backup($node, 'base', has_restoring => 1, standby => 0);
$restored->append_conf('postgresql.conf', "recovery_target_name = 'then'\nrecovery_target_action = promote");
$restored->start;
ok($restored->poll_query_until('postgres', "SELECT state = 'failed' FROM sfpipe_status"),
	'a point-in-time restore fails its pipelines');
$restored->stop;

$t->create_connection('inline', private_key_file => undef, token => 'secret-token');
$t->sql('CREATE DATABASE restored');
my ($dump) = PostgreSQL::Test::Utils::run_command([ 'pg_dump', $node->connstr('postgres') ]);
unlike($dump, qr/secret-token/, 'a dump has no secret');
$node->safe_psql('restored', $dump);
{
	local $t->{dbname} = 'restored';
	is($t->sql('SELECT s.state, relation FROM sfpipe_status s, sfpipe_tables'),
		'stopped|t', 'a restored dump has its pipelines, stopped');
	$t->sql("SELECT sfpipe_start('P')");
	ok($t->wait_for_status('P', "last_error LIKE '%not ours%'"), 'a restored pipeline fails on the original\'s token');
}
is($t->counter('open'), $opens, 'neither opened the channel');

$t->sql("SELECT sfpipe_stop('P'); CREATE DATABASE twin TEMPLATE postgres");
{
	local $t->{dbname} = 'twin';
	$t->sql("SELECT sfpipe_start('P')");
	ok($t->wait_for_status('P', "last_error LIKE '%is a copy%'"), 'a template copy fails too');
	$t->sql("SELECT sfpipe_drop('P')");
}
is($t->counter('open'), $opens, 'without opening it');
$t->sql("SELECT sfpipe_start('P')");
write_row();
is(Replay::compare($t, 'P', 't'), '', 'the original goes on');

# A file-level copy has the slot and all, and cannot tell that it is one until the other writes.
$node->stop;
$node->backup_fs_cold('cold');
my $rival = PostgreSQL::Test::Cluster->new('rival');
$rival->init_from_backup($node, 'cold');
$_->start for $node, $rival;
$rival->safe_psql('postgres', 'CREATE TABLE elsewhere AS SELECT 1');
$t->wait_until('one of two writers to stop', sub {
	$_->safe_psql('postgres', 'INSERT INTO t DEFAULT VALUES') for $node, $rival;
	grep { $_->safe_psql('postgres', 'SELECT state FROM sfpipe_status') eq 'failed' } $node, $rival });
pass('two live writers stop rather than fight');

# The original is lost, and the restored server takes its place, at an earlier LSN.
$_->stop for $node, $rival;
$restored->start;
$t->{node} = $restored;
$t->sql("SELECT sfpipe_resync('P')");
write_row();
is(Replay::compare($t, 'P', 't'), '', 'a resync takes Snowflake back to the restored point');

done_testing();
