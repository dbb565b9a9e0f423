# With files, a log table that is replaced or emptied is noticed, and one that is only pruned is not.
use strict;
use warnings;

use Bucket;
use Clouds;
use PipeTest;
use Test::More;
use Verified;

plan skip_all => 'needs SeaweedFS: put weed on the PATH, or name it in WEED' unless Bucket::program();

my $bucket = Bucket->new;
my $t = PipeTest->new(settings => { object_store => $bucket->{url}, commit_delay => 0, default_warehouse => '' });
my $log = 'ANALYTICS.RAW.F_LOG';

sub write_rows
{
	Clouds::insert($t, $_[0]);
	return $t->catch_up('F');
}

# Returns the state after two more looks at the table.
sub after_looks
{
	my $looks = $t->counter('show_tables');
	$t->wait_until('two looks', sub { $t->counter('show_tables') > $looks + 2 || $t->status('F', 'state') eq 'failed' });
	return $t->status('F', 'state, last_error');
}

$t->wait_until('the bucket', sub { $bucket->is_ready });
$t->sql("SELECT sfpipe_set_store_access('default', 's3', key_id => 'writer', secret => 'bucket-secret', endpoint => '$bucket->{url}')");
my $ddl = Clouds::create_pipeline($t, 'F', 's3://changes', commit_poll_interval => '20ms', flush_interval => '10ms');
$t->sql("SELECT sfpipe_start('F')");
write_rows(100);
write_rows(1);
is(after_looks(), 'streaming|', 'the table is looked at without a warehouse');
$t->snowflake("DELETE FROM $log WHERE lsn < (SELECT MAX(lsn) FROM $log)");
is(after_looks(), 'streaming|', 'old rows may be deleted');
$t->wait_until('a checkpoint', sub { $t->sql('SELECT rows_checked = rows_inserted FROM sfpipe.channel') eq 't' });
$t->node->stop('immediate');
$t->node->start;
is(after_looks(), 'streaming|', 'deleted rows do not look like an emptying after a crash');

$t->snowflake("TRUNCATE TABLE $log");
like(after_looks(), qr/^failed\|log table .*F_LOG" was replaced or emptied/, 'an emptied table fails a quiet pipeline');
$t->sql("SELECT sfpipe_resync('F')");
Clouds::landed_once($t, 'F', 'sfpipe_resync fills the table again');
is(after_looks(), 'streaming|', 'a table that was filled again is in order');

# By the time that the pipeline looks, the new table has more rows than the old one had.
$t->sql("SELECT sfpipe_set('F', 'check_log_table', 'off')");
$t->stop_pipeline('F');
$t->snowflake("DROP TABLE $log; $ddl");
$t->sql("SELECT sfpipe_start('F')");
write_rows(500);
is($t->status('F', 'state'), 'streaming', 'check_log_table turns the check off');
$t->stop_pipeline('F');
$t->sql("SELECT sfpipe_set('F', 'check_log_table', NULL); SELECT sfpipe_start('F')");
like(after_looks(), qr/^failed\|.*replaced or emptied/, 'a table that was replaced, and has rows again, is noticed after a stop');
$t->sql("SELECT sfpipe_resume('F')");
write_rows(5);
is(after_looks(), 'streaming|', 'sfpipe_resume accepts the loss');

$t->sql("SELECT sfpipe_alter_connection('default', warehouse => 'WH'), sfpipe_set('F', 'mirror_schema', 'M'), sfpipe_set('F', 'log_retention', '1s');
	SELECT sfpipe_resync('F')");
write_rows(5);
$t->wait_until('the log to be pruned', sub { $t->snowflake("SELECT COUNT(*) FROM $log WHERE op = 'I'") == 0 });
is(after_looks(), 'streaming|', 'log_retention is no emptying');
$t->snowflake("TRUNCATE TABLE $log");
like(after_looks(), qr/^failed\|.*replaced or emptied/, 'with mirrors, an emptied table is noticed too');
$t->sql("SELECT sfpipe_resync('F')");
write_rows(5);
Verified::is_verified($t, 'F', 'after a resync, the mirror equals its table');

# Rows that no mirror has applied are lost, and others have come since.
$t->sql("SELECT sfpipe_set('F', 'mirror_interval', '1 h'), sfpipe_set('F', 'log_retention', NULL), sfpipe_set('F', 'check_log_table', 'off')");
$t->catch_up('F');
for my $rows (7, 8)
{
	my $committed = $t->status('F', 'rows_committed');
	$t->snowflake("TRUNCATE TABLE $log") if $rows == 8;
	Clouds::insert($t, $rows);
	$t->wait_for_status('F', "rows_committed >= $committed + $rows");
}
is($t->sql("SET client_min_messages = error; SELECT sfpipe_wait('F', '3 s')"), 'f', 'mirrors apply nothing of a log that was emptied and has rows again');
$t->wait_for_state('F', 'failed');
like($t->status('F', 'last_error, hint'), qr/replaced or emptied.*sfpipe_resync/, 'their error names the log and the cure');

done_testing();
