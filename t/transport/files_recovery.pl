# Delivery through files, in the flat layout: pipes that forget, clones, failover and limits.
use strict;
use warnings;

use Bucket;
use PipeTest;
use Test::More;

plan skip_all => 'needs SeaweedFS: put weed on the PATH, or name it in WEED' unless Bucket::program();

my $bucket = Bucket->new;
my $t = PipeTest->new(settings => { object_store => $bucket->{url} }, conf => 'hot_standby_feedback = on');
my $table = 'ANALYTICS.RAW.EVENTS';
my $access = "SELECT sfpipe_set_store_access('default', 's3', key_id => 'writer', secret => 'bucket-secret', endpoint => '$bucket->{url}')";

$t->sql("CREATE TABLE events (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, data bytea DEFAULT '\\x00ff'); $access");
$t->define_pipeline('F', 'events', transport => 'files', stage_url => 's3://changes', layout => 'flat',
	log_table => 'events', flush_interval => '20ms', commit_poll_interval => '100ms', commit_timeout => '1s');
$t->snowflake("CREATE TABLE $table (id NUMBER, data BINARY, _sfpipe_epoch NUMBER, _sfpipe_lsn NUMBER,
	_sfpipe_seq NUMBER, _sfpipe_op VARCHAR)");
$t->sql("SELECT sfpipe_alter_connection('default', role => 'LOADER')");
my $ddl = $t->sql("SELECT sfpipe_ddl('F')") =~ s/^--.*\n//r;
$t->snowflake($ddl);

sub insert { return $t->sql('INSERT INTO events SELECT FROM generate_series(1, 10)'); }
sub files { return $bucket->files('F/'); }
sub pause { return $t->snowflake("ALTER PIPE ANALYTICS.RAW.F SET PIPE_EXECUTION_PAUSED = $_[0]"); }
sub call { return $t->sql("SELECT sfpipe_$_[0]('F')"); }
sub rows { return $t->snowflake("SELECT COUNT(*) FROM $table"); }

sub landed_once
{
	my ($what) = @_;
	$t->catch_up('F');
	return is(
		$t->snowflake("SELECT COUNT(*), COUNT(DISTINCT id) FROM $table WHERE data = TRY_HEX_DECODE_BINARY('00ff')
			AND _sfpipe_epoch = (SELECT MAX(_sfpipe_epoch) FROM $table)"),
		$t->sql('SELECT count(*), count(*) FROM events'), "$what: each row once");
}

sub fails_with
{
	my ($pattern, $what) = @_;
	$t->wait_for_state('F', 'failed');
	return like($t->status('F', 'last_error, hint'), $pattern, $what);
}

# Stops the pipeline with two files past its record, of which only the first then loads.
sub leave_two_files
{
	my @paths;
	pause('TRUE');
	$t->sql("SELECT sfpipe_set('F', 'commit_timeout', '1 h')");
	$t->catch_up('F');
	for (1, 2)
	{
		my $submitted = $t->counter('insert_files');
		insert();
		$t->wait_until('a file', sub { $t->counter('insert_files') > $submitted });
		push @paths, (files())[-1];
	}
	$t->stop_pipeline('F');
	my $before = rows();
	$t->settings(hold_files => $paths[1] =~ s{^F/}{}r);
	pause('FALSE');
	$t->wait_until('the first to load', sub { rows() == $before + 10 });
	$t->sql("SELECT sfpipe_set('F', 'commit_timeout', '1 s')");
	return @paths;
}

$t->wait_until('the bucket', sub { $bucket->is_ready });
insert();
call('start');
insert();
landed_once('the flat layout');

my @paths = leave_two_files();
$bucket->backdate($_, 15) for @paths;
$t->control('forget_files');
call('start');
landed_once('a stop of 15 days');

leave_two_files();
$t->snowflake("DROP PIPE IF EXISTS ANALYTICS.RAW.F; $ddl");
$t->settings(revoked => ['SELECT']);
call('start');
fails_with(qr/may or may not have been loaded.*SELECT/, 'a new pipe needs the table to tell what has loaded');
like($t->error_of("SELECT sfpipe_refresh('F')"), qr/lost its continuity/, 'sfpipe_refresh refuses a pipeline that has lost its continuity');
$t->settings(revoked => []);
call('resume');
landed_once('a new pipe');

leave_two_files();
$t->snowflake("DROP PIPE IF EXISTS ANALYTICS.RAW.F; $ddl DELETE FROM $table");
call('start');
fails_with(qr/may or may not have been loaded.*other rows/, 'rows that were deleted prove nothing');
call('resync');
landed_once('a resync');

@paths = leave_two_files();
$bucket->remove($paths[0]);
call('start');
fails_with(qr/is missing from the bucket/, 'a file that was deleted too early is missed');
call('resync');
landed_once('a resync past the gap');

$t->stop_pipeline('F');
$bucket->remove(files());
insert();
call('start');
landed_once('files that expired once they were on record');

leave_two_files();
$bucket->remove(files());
call('start');
fails_with(qr/is missing from the bucket/, 'if all have expired too early, the table tells');
call('resync');
$t->sql("SELECT sfpipe_set('F', 'commit_timeout', '1 h')");
landed_once('a resync into an empty folder');

# Copies of the server, whose records are older than the oldest file that the bucket has kept.
my $original = $t->node;
my $dump = PostgreSQL::Test::Utils::tempdir() . '/dump';
$original->run_log([ 'pg_dump', '-f', $dump, 'postgres' ]) or BAIL_OUT('pg_dump failed');
$original->stop;
$original->backup_fs_cold('cold');
$original->start;
for (1 .. 3) { insert(); $t->catch_up('F'); }
my @files = files();
$bucket->remove(splice @files, 0, -1);

$t->{node} = PostgreSQL::Test::Cluster->new('clone');
$t->node->init_from_backup($original, 'cold');
$t->node->start;
insert();
fails_with(qr/not in this server's history|missing from the bucket/, 'a clone stops');
$t->sql('CREATE DATABASE restored');
$t->{dbname} = 'restored';
$t->sql("\\i $dump");
$t->sql($access);
call('start');
fails_with(qr/not in this server's history/, 'a restored dump stops');
is_deeply([ files() ], \@files, 'neither a clone nor a restored dump writes a file');
$t->node->stop;
@{$t}{qw(node dbname)} = ($original, 'postgres');
insert();
landed_once('the original');

# Files are pending on both sides of the promotion.
my $standby = $t->add_standby;
pause('TRUE');
@files = files();
insert();
$t->wait_until('a file', sub { files() > @files });
$original->wait_for_catchup($standby);
$t->fail_over($standby);
insert();
pause('FALSE');
if ($t->sql('SHOW server_version_num') < 170000)
{
	fails_with(qr/slot .* is missing/, 'without failover slots, a promotion ends in failed');
	call('resync');
}
landed_once('a promotion');

# Neither a call that hangs nor the wait at the start keeps the worker from its options and limits.
$t->sql("SELECT sfpipe_set('F', 'request_timeout', '1 h')");
$t->stop_pipeline('F');
call('start');
$t->fault('hang', on => 'insert_files');
pause('TRUE');
insert();
$t->wait_until('the call to hang', sub { $t->counter('fault_hang') });
@files = files();
$t->sql("SELECT sfpipe_set('F', 'max_retained_wal', '40MB'), sfpipe_set('F', 'request_timeout', '30 min')");
ok($t->wait_until('a new start', sub { files() > @files }), 'a new request_timeout ends a call that hangs');
$t->sql("SELECT pg_logical_emit_message(false, 'x', 'x'), pg_switch_wal()") for 1 .. 4;
fails_with(qr/more than max_retained_wal/, 'max_retained_wal holds while a start waits for earlier files');

done_testing();
