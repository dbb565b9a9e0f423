# Delivery through files: loading, failed files, and exactly once under kills and faults.
use strict;
use warnings;

use Bucket;
use PipeTest;
use PostgreSQL::Test::Utils;
use Test::More;

plan skip_all => 'needs SeaweedFS: put weed on the PATH, or name it in WEED' unless Bucket::program();

my $bucket = Bucket->new;
my $t = PipeTest->new(settings => { object_store => $bucket->{url} });
my %files = (
	transport => 'files', stage_url => 's3://changes/cdc/', batch_rows => 200,
	flush_interval => '50ms', commit_poll_interval => '100ms');
my $next = 1;

sub insert
{
	my ($count) = @_;
	$next += $count;
	return $t->sql("INSERT INTO events SELECT n, md5(n::text) FROM generate_series($next - $count, $next - 1) n");
}

sub landed_once
{
	my ($name, $what) = @_;
	$t->catch_up($name);
	return is(
		$t->snowflake("SELECT COUNT(*) - COUNT(DISTINCT epoch || '-' || lsn || '-' || seq),
			COUNT_IF(op IN ('I', 'R')), COUNT(DISTINCT new:id::NUMBER) FROM ANALYTICS.RAW.${name}_LOG"),
		join('|', 0, $next - 1, $next - 1), "$what: each row once");
}

sub check { return $t->sql("SELECT ok, detail, hint FROM sfpipe_check('F') WHERE item = '$_[0]'"); }
sub pause { return $t->snowflake("ALTER PIPE ANALYTICS.RAW.F SET PIPE_EXECUTION_PAUSED = $_[0]"); }

sub kill_worker
{
	my $pid = $t->wait_until('a worker', sub { $t->status('F', 'pid') });
	kill 'KILL', $pid;
	return $t->wait_until('another worker', sub { ($t->status('F', 'pid') || $pid) != $pid });
}

$t->sql('CREATE TABLE events (id int PRIMARY KEY, body text)');
insert(3000);
$t->define_pipeline('F', 'events', %files);
like($t->error_of("SELECT sfpipe_set('F', 'stage_url', '$_')"), qr/valid stage_url/, "$_ is refused")
  for 's3://a@b/c', 's3://changes/../x', 'https://changes/';
$t->define_pipeline($_, '', %files) for 'café', 'cafè';
is(join(' ', map { $t->sql("SELECT sfpipe_ddl('$_'), sfpipe_drop('$_')") =~ m{/cdc/(\S+)/} } 'café', 'cafè'),
	'CAF_.3f5a4634 CAF_.76a33d87', 'names that a path cannot hold get folders of their own');
like(check('bucket'), qr/^f.*sfpipe_set_store_access/, 'sfpipe_check names a missing bucket key');

$t->sql("CREATE ROLE plain; GRANT EXECUTE ON FUNCTION sfpipe_set_store_access TO plain;
	SELECT sfpipe_alter_connection('default', owner => 'plain')");
my $access = "SELECT sfpipe_set_store_access('default', 's3', key_id => 'writer', secret => '%s', endpoint => '$t->{bucket_url}')";
like($t->error_of(sprintf "SET ROLE plain; $access", 'bucket-secret'), qr/only a superuser/, 'an endpoint needs a superuser');
like($t->error_of("SET ROLE plain; SELECT sfpipe_set_store_access('default', 's3', key_id => 'k', secret => 's', region => 'elb')"),
	qr/not a region/, 'a region cannot choose the host');
$t->sql("SELECT sfpipe_set_store_access('default', 's3', key_id => 'k', secret => 's', region => 'eu-west-1')");
$t->sql("SELECT sfpipe_set_store_access('default', 's3', key_id => 'k2', secret => 's2')");
is($t->sql('SELECT region FROM sfpipe.store_access'), 'eu-west-1', 'a new key keeps the region');
$t->wait_until('the bucket', sub { $bucket->is_ready });
$t->sql(sprintf $access, 'wrong-secret');
like(check('bucket'), qr/^f.*HTTP 403/, 'the server checks the signature');
$t->sql(sprintf $access, 'bucket-secret');
like(check('bucket'), qr/^t/, 'the bucket accepts our signature');
like(check('pipe'), qr/^f.*sfpipe_ddl/s, 'sfpipe_check names a missing file pipe');

$t->sql("SELECT sfpipe_alter_connection('default', role => 'LOADER')");
$t->snowflake($t->sql("SELECT sfpipe_ddl('F')"));
is($t->sql("SELECT bool_and(ok), count(*) FILTER (WHERE item IN ('grants', 'load report')) FROM sfpipe_check('F')"),
	't|2', 'the output of sfpipe_ddl satisfies sfpipe_check');
$t->settings(revoked => ['MONITOR']);
like($t->sql("SELECT hint FROM sfpipe_check('F') WHERE NOT ok"), qr/GRANT MONITOR ON PIPE/, 'sfpipe_check names a missing grant on a file pipe');
$t->settings(revoked => []);
pause('TRUE');
like(check('pipe'), qr/^f\|PAUSED.*PAUSED = FALSE/, 'a paused pipe comes with its cure');

# Files wait in the bucket across a crash, and then the report has forgotten their loads.
$t->sql("SELECT sfpipe_start('F')");
$t->wait_for_status('F', 'rows_sent > 1000');
insert(1000);
my $lsn = $t->sql('SELECT pg_current_wal_insert_lsn()');
is($t->sql("SELECT sfpipe_wait('F', '1 s')"), 'f', 'a staged file has not landed');
is($t->sql("SELECT confirmed_flush_lsn < '$lsn' FROM pg_replication_slots"), 't', 'a file that has not loaded holds the slot back');
$t->wait_until('queued files', sub {
	$t->snowflake(q{SELECT SYSTEM$PIPE_STATUS('ANALYTICS.RAW.F')}) =~ /"pendingFileCount": (\d+)/ && $1 > 4 });
$t->node->stop('immediate');
$t->settings(report_seconds => 0);
pause('FALSE');
$t->wait_until('loads', sub { $t->counter('files_loaded') > 4 });
$t->node->start;
landed_once('F', 'backfill and stream across a crash');
$t->settings(report_seconds => 600);
is($t->counter('open') + $t->counter('append'), 0, 'files need no streaming channel');
like($t->error_of("SELECT sfpipe_set('F', 'stage_url', 's3://other')"), qr/cannot change/, 'the bucket is fixed');

my $reopens = $t->status('F', 'reopens');
$t->fault($_, on => 'bucket_put', code => 'SlowDown') for qw(error lose_request lose_reply error_after);
insert(3);
landed_once('F', 'an upload that fails in four ways');
is($t->status('F', 'reopens') . '|' . $t->counter('bucket_faults'), "$reopens|4", 'a refused upload is repeated without starting over');

for my $call (qw(insert_files insert_report load_history bucket_put bucket_head bucket_get))
{
	$t->fault($_, on => $call, count => -1, probability => 0.03) for qw(error lose_reply lose_request error_after);
	$t->fault('delay', on => $call, count => -1, probability => 0.02, seconds => 0.3);
	$t->fault('garbage', on => $call, count => -1, probability => 0.05) unless $call eq 'bucket_head';
}

# Chance may spare a few rounds, so more follow until it has not.
sub faults_have_struck { return $t->counter('faults') > 0 && $t->counter('bucket_faults') > 4; }
my $kills = $ENV{SFPIPE_KILLS} // 3;
for my $round (1 .. $kills + 30)
{
	last if $round > $kills && faults_have_struck();
	my $loaded = $t->counter('files_loaded');
	$t->sql("SELECT sfpipe_set('F', 'batch_rows', '" . (60 + 37 * $round) . "')");
	insert(4000);
	$t->wait_until('a load', sub { $t->counter('files_loaded') > $loaded });
	kill_worker();
}
ok(faults_have_struck(), 'faults did strike');
$t->control('clear_faults');
landed_once('F', 'kills and faults');

# An upload that is still on its way when its worker has gone.
kill 'STOP', $bucket->{pid};
insert(50);
is($t->sql("SELECT sfpipe_wait('F', '0.7 s')"), 'f', 'a frozen store holds rows back');
$t->sql("SELECT sfpipe_set('F', 'batch_rows', '7')");
kill_worker();
kill 'CONT', $bucket->{pid};
landed_once('F', 'a late upload');

# More than a streaming request takes, even when compressed.
$t->sql("INSERT INTO events SELECT $next, string_agg(md5(n::text), '') FROM generate_series(1, 300000) n");
$next++;
landed_once('F', 'a large row');

$t->settings(stage_unreadable => \1);
insert(3);
$t->wait_for_state('F', 'failed');
like($t->sql("SELECT message, hint FROM sfpipe_errors WHERE code = 'LOAD_FAILED'"),
	qr/ndjson.zst.*Access Denied.*sfpipe_refresh/, 'a failed file is shown');
$t->settings(stage_unreadable => \0);
like($t->sql("SELECT * FROM sfpipe_refresh('F')"), qr/_1.ndjson.zst\|failed/, 'sfpipe_refresh gives a failed file a new name');
$t->sql("SELECT sfpipe_set('F', 'mirror_schema', 'M')");
landed_once('F', 'after a refresh');
is($t->sql("SELECT ok FROM sfpipe_verify('F')"), 't', 'the mirror equals its table');

my ($newest) = ($bucket->files('cdc/F/'))[-1] =~ m{/(\d{12})_};
$t->settings(hold_files => sprintf '/%012d_', $newest + 1);
my ($loaded, $mirrored) = ($t->counter('files_loaded'), $next - 1);
$t->sql("SELECT sfpipe_set('F', 'mirror_interval', '0')");
my $held_at = $t->sql('SELECT now()');
insert(7) for 1 .. 3;
$t->wait_until('later files to load', sub { $t->counter('files_loaded') >= $loaded + 2 });
is($t->sql("SELECT sfpipe_wait('F', '1.5 s')") . $t->snowflake('SELECT COUNT(*) FROM ANALYTICS.M.EVENTS'),
	"f$mirrored", 'a mirror stays below the first file that has not loaded');
my $fresh = "SELECT COUNT(*) FROM ANALYTICS.M._SFPIPE_F_FRESHNESS WHERE live_as_of > '%s'::TIMESTAMP_TZ";
is($t->snowflake(sprintf $fresh, $held_at), 0, 'a live view does not count as fresh past that file');
$t->settings(hold_files => '');
my $released_at = $t->sql("SELECT now() FROM sfpipe_set('F', 'heartbeat_interval', '200ms')");
$t->wait_until('a heartbeat in a file', sub { $t->snowflake(sprintf $fresh, $released_at) });
$t->sql("SELECT sfpipe_set('F', 'heartbeat_interval', NULL)");
$t->catch_up('F');
is($t->snowflake('SELECT COUNT(*) FROM ANALYTICS.M.EVENTS'), $next - 1, 'the mirror goes on once the gap has loaded');

$t->settings(reject_matching => qq("id":$next,));
insert(3);
$t->wait_for_state('F', 'failed');
like($t->status('F', 'last_error'), qr/rejected 1 row: in file/, 'a partly loaded file is shown');
$t->settings(reject_matching => '');
$t->sql("SELECT sfpipe_resume('F')");
$t->catch_up('F');
is($t->status('F', 'rows_rejected'), 1, 'resuming accepts the rejected row of a file');

# A new epoch goes on with the same chain.
$t->sql("SELECT sfpipe_stop('F')");
$t->wait_until('the slot to be free', sub {
	$t->sql('SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots'); 1 });
$t->sql("SELECT sfpipe_set('F', 'batch_rows', '0'), sfpipe_set('F', 'mirror_schema', NULL)");
$t->sql("SELECT sfpipe_set('F', 'flush_interval', '1 h')");
$loaded = $t->counter('files_loaded');
$t->sql("SELECT sfpipe_resync('F')");
$t->catch_up('F');
is($t->snowflake("SELECT COUNT(*) FROM ANALYTICS.RAW.F_LOG WHERE epoch = 2 AND op = 'R'"),
	$next - 1, 'a resync after a lost slot');
cmp_ok($t->counter('files_loaded') - $loaded, '<=', 4, 'the chunks of a backfill share files');
$t->sql("SELECT sfpipe_drop('F')");
$t->sql('UPDATE events SET body = NULL');

# A store that only imitates S3 has no notifications, so the stage must be Amazon's.
$t->define_pipeline('A', 'events', %files, auto_ingest => 'true', batch_rows => 5000);
my $ddl = $t->sql("SELECT sfpipe_ddl('A')") =~ s/s3compat(:\S+) ENDPOINT[^;]+/s3$1 STORAGE_INTEGRATION = i/r;
$t->snowflake($ddl);
my $submitted = $t->counter('insert_files');
$t->sql("SELECT sfpipe_start('A')");
landed_once('A', 'auto_ingest');

# A new pipe knows nothing of the files that have loaded, and a refresh must not offer them.
$t->snowflake("DROP PIPE IF EXISTS ANALYTICS.RAW.A; $ddl");
$t->stop_pipeline('A');
$t->sql("SELECT sfpipe_start('A')");
$t->catch_up('A');
$t->settings(lose_notifications => \1);
insert(5);
is($t->sql("SELECT sfpipe_wait('A', '1 s')"), 'f', 'a lost notification holds the pipeline');
$t->wait_until('a missing file', sub { $t->sql("SELECT reason FROM sfpipe_refresh('A')") eq 'missing' });
landed_once('A', 'a refresh after a lost notification');
is($t->counter('insert_files'), $submitted, 'with auto_ingest, no file is submitted');
unlike(slurp_file($t->node->logfile), qr/bucket-secret|wrong-secret/, 'no secret is logged');

done_testing();
