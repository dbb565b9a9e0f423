# Random DML, DDL, faults and kills of either server while an upstream is backfilled, and read in bulk.
# Odd seeds have the event trigger, and even ones go without.  SFPIPE_TRIGGER overrides that.
use strict;
use warnings;

use PostgreSQL::Test::Utils;
use RandomWork;
use Replay;
use Test::More;
use UpstreamTest;
use Verified;

my $t = UpstreamTest->new(upstream => { conf => 'logical_decoding_work_mem = 1MB' });

for my $seed (RandomWork::seeds(2))
{
	my $has_trigger = $ENV{SFPIPE_TRIGGER} // $seed % 2;

	# Without the trigger, a rewrite can change any table's keys before a poll notices it.  With the trigger,
	# a renamed label still waits for a poll, and it is part of what identifies a row without a key.
	$t->{late_keys} = $has_trigger =~ /^(?:0|off|false)$/ ? qr/./ : qr/named|keyless|shifted/;
	my ($pipeline, @tables) = RandomWork::run(
		$t, $seed,
		upstream_trigger => $has_trigger,
		mirror_schema => "R$seed",
		mirror_interval => '200ms');
	$t->catch_up($pipeline);
	subtest "seed $seed" => sub {
		is(Replay::compare($t, $pipeline, @tables), '', 'the log');
		Verified::is_mirrored($t, $pipeline, ref ? @$_ : $_) for @tables;
		Verified::is_verified($t, $pipeline, 'sfpipe_verify finds each mirror equal');
		is($t->sql("SELECT string_agg(message, '; ') FROM sfpipe_errors WHERE code ~ '^(XX|08P)'"),
			'', 'with no internal error');
	};
	RandomWork::clean_up($t, $pipeline);
	$t->snowflake("DROP SCHEMA ANALYTICS.$pipeline CASCADE");
}
is($t->leftovers, '', 'nothing is left on the upstream');
unlike(slurp_file($t->node->logfile), qr/terminated by signal|leak|still (?:open|referenced)/, 'nothing crashed or leaked');
is_deeply([ slurp_file($t->source->logfile) =~ /LOG: +(snowflake_pipe could not (?!.*(?:lock timeout|deadlock)).*)/g ], [],
	'the event trigger met no error of its own');

done_testing();
