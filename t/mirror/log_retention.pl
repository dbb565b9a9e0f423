# log_retention is a deadline, which costs one statement when something is due and none otherwise.
use strict;
use warnings;

use PipeTest;
use Test::More;

my $t = PipeTest->new(settings => { commit_delay => 0, max_channel_requests => 0 });
$t->sql(q{CREATE TABLE people (id int PRIMARY KEY, address text);
	INSERT INTO people SELECT g, 'old' FROM generate_series(1, 100) g});
$t->start_pipeline('P', 'people', mirror_schema => 'app', flush_interval => '10ms', commit_poll_interval => '10ms');
$t->catch_up('P');

sub logged { return $t->snowflake(q{SELECT count(*) FROM ANALYTICS.RAW.P_LOG WHERE op NOT IN ('O', 'S', 'C')}); }

sub statements_since
{
	my ($count) = @_;
	my @all = map { $_->{statement} =~ s/^ALTER SESSION SET AUTOCOMMIT = TRUE[^;]*;\n//r } $t->requests('statement');
	return @all[ $count .. $#all ];
}

$t->snowflake(q{UPDATE ANALYTICS.RAW.P_LOG SET committed_at = '2020-01-01'});
$t->sql(q{INSERT INTO people SELECT g, 'new' FROM generate_series(101, 3100) g});
$t->catch_up('P');
$t->settings(block_rows => 50);
$t->sql(q{SELECT sfpipe_set('P', 'log_retention', '1d')});
$t->catch_up('P');
is(logged(), 3000, 'setting log_retention deletes the old rows, and only those');
is_deeply([ map { $_->[2] <= 150 } grep { $_->[0] eq 'delete' && $_->[1] eq 'P_LOG' } @{ $t->control('take_scans') } ],
	[1], 'the DELETE reads only the blocks that it deletes from');
$t->settings(block_rows => 0);

my $count = $t->counter('statement');
$t->sql(q{DELETE FROM people WHERE id = 1});
$t->catch_up('P');
unlike(join('', statements_since($count)), qr/DELETE FROM \S+P_LOG/, 'a round deletes nothing while nothing is due');

# Nobody waits for this change, and mirror_interval is 10 minutes.
$t->sql(q{SELECT sfpipe_set('P', 'log_retention', '1s')});
$t->wait_until('an empty log', sub { logged() == 0 });
$t->sql(q{UPDATE people SET address = 'moved' WHERE id = 2});
$t->wait_until('a round', sub { $t->snowflake('SELECT address FROM ANALYTICS.APP.PEOPLE WHERE id = 2') eq 'moved' });
$t->wait_until('an empty log', sub { logged() == 0 });
pass('a row is applied and deleted in time although no round was due');

# The stored age of the last row is moved back, so that the deadline has passed only for a worker that starts afresh.
$t->sql(q{SELECT sfpipe_set('P', 'log_retention', '1d')});
$t->sql(q{UPDATE people SET address = 'last' WHERE id = 2});
$t->catch_up('P');
$t->sql(q{UPDATE sfpipe.mirror_progress SET config = jsonb_set(config, '{ages,groups,0,newest}', '1000000000', false)});
$count = $t->counter('statement');
is(logged(), 1, 'a row that is not yet due stays in the log');
$t->node->restart;
$t->wait_until('an empty log', sub { logged() == 0 && $t->counter('statement') > $count });
like(join('|', statements_since($count)), qr/^DELETE FROM [^;|]*\z/,
	'after a restart, a quiet pipeline meets its deadline with one statement');

$t->sql(q{DELETE FROM people WHERE id = 2});
is($t->sql(q{SELECT ok, mirror_rows FROM sfpipe_verify('P')}), 't|3098', 'the mirrors go on from an emptied log');

done_testing();
