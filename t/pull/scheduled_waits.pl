# A scheduled pull holds no snapshot or lock while Snowflake works, and never writes stale rows.
use strict;
use warnings;

use PipeTest;
use Test::More;

my $t = PipeTest->new(settings => { partition_rows => 2 });
my $source = 'ANALYTICS.RAW.SCORES';
$t->snowflake("CREATE TABLE $source (id NUMBER, note VARCHAR);
	INSERT INTO $source VALUES (1, 'é'), (2, NULL), (3, ''), (4, 'old'), (5, 'old')");
$t->sql("SELECT sfpipe_create_pull('scores', '$source', 'scores', \"interval\" => '1 h')");

sub rows { return $t->sql("SELECT string_agg(coalesce(note, 'null'), ',' ORDER BY id) FROM scores"); }
sub worker { return $t->sql("SELECT $_[0] FROM pg_stat_activity a WHERE backend_type = 'snowflake_pipe pull'"); }

is($t->wait_until('the first run', \&rows), 'é,null,,old,old', 'a scheduled run keeps nulls and empty text, across partitions');

# The result is ready, with the old rows, but one of its partitions is slow to come.
my ($faults, $pid) = ($t->counter('faults'), worker('pid'));
$t->fault('delay', on => 'poll', containing => '/statements/', skip => 1, seconds => 4);
$t->sql("SELECT sfpipe_schedule_pull('scores', '1 h')");
$t->wait_until('a slow download', sub { $t->counter('faults') > $faults && worker('wait_event') =~ /Extension|Request/ });
$t->suspend($pid);    # so that the download outlasts the steps below, however slow they are
is(worker("backend_xmin IS NULL, xact_start IS NULL, (SELECT count(*) FROM pg_locks WHERE pid = a.pid), state"),
	't|t|0|active', 'while it waits for Snowflake, the worker has no snapshot, transaction or lock');

$t->snowflake("UPDATE $source SET note = 'new'");
$t->sql("SET lock_timeout = '60s'; SELECT sfpipe_pull('scores')");
is(worker('state'), 'active', 'sfpipe_pull does not wait for a scheduled run that is downloading');
kill 'CONT', $pid;
$t->wait_until('the scheduled run to end', sub { worker('state') eq 'idle' });
is(rows(), 'new,new,new,new,new', 'a scheduled run does not overwrite the rows of a later one');
is($t->sql('SELECT last_error FROM sfpipe_pulls'), '', 'an overtaken run is no error');
ok($t->wait_until('the temporary file to go', sub { $t->sql('SELECT count(*) FROM pg_ls_tmpdir()') eq '0' }),
	'a scheduled run leaves no temporary file');

done_testing();
