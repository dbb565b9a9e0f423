# Random numbers and dates of every size, as keys and values, through faults, kills and resyncs.
# The mirror has each one exactly, in its column or in _SFPIPE_UNFIT.
use strict;
use warnings;

use PipeTest;
use RandomWork;
use Test::More;
use Verified;

my $t = PipeTest->new(settings => { commit_delay => 0, max_channel_requests => 0 });

sub digits { return join '', map { int rand 10 } 1 .. $_[0]; }

# The numbers grow from step to step, so that a column goes through several types.
sub number
{
	my ($step) = @_;
	return RandomWork::pick("'NaN'", "'Infinity'") if $step > 2 && rand() < 0.05;
	return RandomWork::pick('', '-') . '0' . digits(rand 5 * $step) . '.' . digits(rand 7 * $step) . '0';
}

sub work
{
	my ($step) = @_;
	my $some = 'ctid IN (SELECT ctid FROM t ORDER BY random() LIMIT 2)';
	my $day = RandomWork::pick(("'2026-03-01'") x 3, "'infinity'", "'10000-01-01'");
	return RandomWork::pick(
		('INSERT INTO t VALUES (' . number($step) . ', ' . number($step) . ", $day) ON CONFLICT DO NOTHING") x 4,
		'UPDATE t SET v = ' . number($step) . " WHERE $some",
		"UPDATE t SET k = k * 10 + 0.1 WHERE $some AND k < 1e20",
		"DELETE FROM t WHERE $some");
}

for my $seed (RandomWork::seeds(1))
{
	my $pipeline = "N$seed";
	srand $seed;
	$t->sql('CREATE TABLE t (k numeric PRIMARY KEY, v numeric, day date)');
	$t->start_pipeline($pipeline, 't', mirror_schema => $pipeline, mirror_types => 'native', mirror_interval => '200ms',
		flush_interval => '10ms', commit_poll_interval => '10ms', max_channel_requests => 0);

	my $compared = 0;
	for my $step (1 .. 5)
	{
		$t->sql(join ';', 'SELECT setseed(' . rand() . ')', map { work($step) } 1 .. 15);
		$t->sql("SELECT sfpipe_resync('$pipeline')") if rand() < 0.4;
		RandomWork::disturb($t, $pipeline, 0);
		$t->catch_up($pipeline);

		my $unfit = $t->snowflake("SELECT COUNT(*) FROM ANALYTICS.INFORMATION_SCHEMA.COLUMNS
			WHERE table_schema = '$pipeline' AND column_name = '_SFPIPE_UNFIT'") ? '_SFPIPE_UNFIT' : 'OBJECT_CONSTRUCT()';
		my $rows = $t->snowflake('SELECT ' . join(', ', map {"COALESCE(GET($unfit, '$_')::VARCHAR, $_\::VARCHAR)"} qw(K V DAY)) . " FROM ANALYTICS.$pipeline.T");
		my $mirrored = 'SELECT r[1]::numeric, r[2]::numeric, r[3]::date FROM string_to_table('
		  . PipeTest::literal($rows) . ", E'\\n') line, string_to_array(line, '|') r";
		is($t->sql("(TABLE t EXCEPT ALL $mirrored) UNION ALL ($mirrored EXCEPT ALL TABLE t)"), '', "seed $seed, step $step: the mirror is exact");
		$compared += $t->sql('SELECT count(*) FROM t');
	}
	cmp_ok($compared, '>', 0, "seed $seed: rows were compared");
	Verified::is_verified($t, $pipeline, "seed $seed: sfpipe_verify agrees");
	$t->sql("SELECT sfpipe_drop('$pipeline'); DROP TABLE t");
}

done_testing();
