# Batches keep within a channel's limits on size and rate, and within the options'.
use strict;
use warnings;

use List::Util qw(max sum);
use PipeTest;
use Replay;
use Test::More;
use Time::HiRes qw(time);

my $t = PipeTest->new(settings => { commit_delay => 0.02 });

sub ids { return join ',', map { $_->{new} ? $_->{new}{id} : () } $t->landed($_[0]); }

$t->sql("CREATE TABLE t (id int PRIMARY KEY, v text, raw bytea);
	CREATE SEQUENCE salt;
	CREATE FUNCTION noise(bytes int) RETURNS bytea LANGUAGE sql RETURN
		(SELECT string_agg(sha512(nextval('salt')::text::bytea), '') FROM generate_series(1, bytes / 64) g)");
$t->settings(max_channel_rate => 0, max_channel_requests => 0);
my %unlimited = (max_channel_rate => 0, max_channel_requests => 0);
$t->start_pipeline('BIG', 't', %unlimited, batch_bytes => '64MB');
$t->catch_up('BIG');
$t->sql("INSERT INTO t SELECT g, NULL, noise(900000) FROM generate_series(1, 7) g;
	INSERT INTO t VALUES (8, repeat('compressible', 800000))");
$t->catch_up('BIG');
is(ids('BIG'), '1,2,3,4,5,6,7,8', 'a row over 4 MB goes if it compresses');
is(scalar(grep { $_->{status} == 413 } $t->requests('append')), 0, 'large rows make no request that is too large');

$t->sql('TRUNCATE t');
$t->settings(max_request_bytes => 200_000);
$t->sql("INSERT INTO t SELECT g, encode(noise(3000), 'hex') FROM generate_series(100, 400) g");
is(Replay::compare($t, 'BIG', 't'), '', 'a lower size limit is learnt from 413');
$t->settings(max_request_bytes => 4 * 1024 * 1024);

$t->sql("SELECT sfpipe_set('BIG', 'batch_rows', '10'), sfpipe_set('BIG', 'compression', 'none')");
$t->catch_up('BIG');
my $before = $t->requests('append');
$t->sql("UPDATE t SET v = 'x'");
$t->catch_up('BIG');
my @appends = $t->requests('append');
splice @appends, 0, $before;
is(max(map { $_->{rows} } @appends), 10, 'a running worker picks up batch_rows');
is($appends[0]{bytes}, $appends[0]{raw_bytes}, 'a running worker picks up compression');
$t->sql("SELECT sfpipe_drop('BIG'); TRUNCATE t");

# A busy machine can only delay an append, so each one is compared with the earliest time that the limits allow.
# One append is held up, and the time that it loses must not be made up for with a burst.
$t->start_pipeline('PACED', 't', max_channel_rate => '1MB');
$t->catch_up('PACED');
$before = $t->requests('append');
$t->fault('delay', skip => 2, seconds => 1);
my $earliest = time;
$t->sql("INSERT INTO t SELECT g, repeat('x', 200) FROM generate_series(1, 10000) g");
ok($t->wait_for_status('PACED', "bottleneck = 'channel' AND hint LIKE '%\"channels\"%'"),
	'the status names the channel as the bottleneck');
$t->catch_up('PACED');
@appends = $t->requests('append');
splice @appends, 0, $before;
my $early = 0;
for my $append (@appends)
{
	$early++ if $append->{at} < $earliest;

	# The next append is sent only after this one has arrived, however late that was.
	$earliest = max($earliest + max($append->{raw_bytes} / 2**20, 1 / 10), $append->{at});
}
cmp_ok(sum(map { $_->{raw_bytes} } @appends), '>', 2 * 2**20, 'the rows need more than two seconds of the limit');
is($early, 0, 'pacing keeps within a channel\'s limits');

done_testing();
