# A full disk, a failed allocation and a long outage end in errors, and lose nothing.
use strict;
use warnings;

use SmallDisk;

use PipeTest;
use PostgreSQL::Test::Utils;
use Replay;
use Test::More;

my $t = PipeTest->new(
	settings => { commit_delay => 0.02, max_channel_rate => 0, max_channel_requests => 0 },
	conf => 'logical_decoding_work_mem = 64kB');
my $node = $t->node;
my $slots = $node->data_dir . '/pg_replslot';
my $has_small_disk = SmallDisk::mount($slots, '2m');

$t->sql('CREATE TABLE t (id serial PRIMARY KEY, v text); ALTER TABLE t ALTER v SET STORAGE EXTERNAL');
$t->start_pipeline('P', 't', max_channel_rate => 0, max_channel_requests => 0, commit_poll_interval => '20ms');
$t->catch_up('P');
my $is_instrumented = slurp_file('/proc/' . $t->worker('P') . '/maps') =~ /libasan|valgrind/;

SKIP:
{
	skip 'a full disk needs the right to mount a tmpfs', 4 if !$has_small_disk;
	system("cat /dev/zero >'$slots/ballast' 2>/dev/null");
	$t->sql('INSERT INTO t SELECT FROM generate_series(1, 3000)');
	ok($t->wait_for_status('P', "last_error LIKE '%No space left%'"), 'a full disk shows');
	is($t->status('P', 'state'), 'retrying', 'a full disk is waited out');
	$t->define_pipeline('Q', 't');
	like($t->error_of("SELECT sfpipe_start('Q')"), qr/No space left/, 'no slot is made on a full disk');
	unlink "$slots/ballast";
	is(Replay::compare($t, 'P', 't'), '', 'all rows arrive once the disk has room');
	$t->sql("SELECT sfpipe_drop('Q')");
}
$t->sql("ALTER SYSTEM SET logical_decoding_work_mem = '64MB'; SELECT pg_reload_conf()");

# Each limit leaves a little more room, so that another allocation is the one to fail.
SKIP:
{
	skip 'a limit on memory needs a server without sanitizers or valgrind', 2 if $is_instrumented;
	my %errors;
	for my $room_kb (map { 100 * 2**$_ } 0 .. 9)
	{
		$t->stop_pipeline('P');
		$t->sql("SELECT sfpipe_start('P')");
		$t->wait_for_state('P', 'streaming');
		my $pid = $t->worker('P');
		my $limit = 1024 * ($room_kb + $t->footprint($pid)->{VmSize});
		system_or_bail('prlimit', "--pid=$pid", "--as=$limit:");
		$t->sql("INSERT INTO t (v) SELECT repeat('x', 1 << 2 * g) FROM generate_series(0, 10) g");
		$t->wait_for_status('P', "last_error IS NOT NULL OR pid <> $pid OR sfpipe_wait('P', '10 ms')");
		$errors{ $t->status('P', 'last_error') }++;
		system("prlimit --pid=$pid --as=unlimited: 2>/dev/null");
	}
	note explain \%errors;
	ok($errors{'out of memory'}, 'a failed allocation shows');
	is(Replay::compare($t, 'P', 't'), '', 'all rows arrive once there is memory again');
}

# A change of options ends the pause between tries.  A day's outage is about 4,000 of them.
sub footprint_after_tries
{
	my ($tries) = @_;
	my $enough = $t->status('P', 'retries') + $tries;
	$t->sql("SELECT sfpipe_set('P', 'batch_rows', NULL); SELECT pg_sleep(0.003);\n" x 50)
	  while $t->status('P', 'retries') < $enough;
	return $t->footprint($t->worker('P'));
}

$t->fault('lose_request', on => 'any', count => -1);
$t->sql('INSERT INTO t DEFAULT VALUES');
my $early = footprint_after_tries(100);
my $logged = -s $node->logfile;
my $late = footprint_after_tries($ENV{SFPIPE_RETRIES} // 400);
note "memory $early->{RssAnon} then $late->{RssAnon} kB, descriptors $early->{files} then $late->{files}";
is($late->{pid}, $early->{pid}, 'one worker lives through a long outage');
SKIP:
{
	skip 'measuring memory needs a server without sanitizers or valgrind', 1 if $is_instrumented;
	cmp_ok($late->{RssAnon} - $early->{RssAnon}, '<', 400, 'memory stays flat through an outage');
}
cmp_ok($late->{files} - $early->{files}, '<', 10, 'no descriptors leak in an outage');
unlike(slurp_file($node->logfile, $logged), qr/will retry/, 'a long outage adds nothing to the log');
$t->control('clear_faults');
$t->sql("SELECT sfpipe_set('P', 'batch_rows', NULL)");
is(Replay::compare($t, 'P', 't'), '', 'a pipeline catches up after a long outage');

unlike(slurp_file($node->logfile), qr/terminated by signal|PANIC/, 'the server never crashed');
$node->stop;
system('umount', $slots) if $has_small_disk;

done_testing();
