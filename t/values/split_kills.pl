# A split row lands once, whichever of its pieces its worker ends after, from either source.
use strict;
use warnings;

use LargeValues;
use PipeTest;
use Replay;
use Test::More;
use UpstreamTest;
use Verified;

# Does the work, and kills the worker when just so many lines of split rows have landed.
# With something to do meanwhile, it is stopped instead.
sub interrupt
{
	my ($t, $pieces, $work, $meanwhile) = @_;
	my $count = q{SELECT COUNT(*) FROM ANALYTICS.RAW.P_LOG WHERE meta:first_piece IS NOT NULL};
	my $before = $t->snowflake($count);

	$t->fault('error', containing => '"first_piece"', skip => $pieces, count => -1);
	$work->();
	$t->wait_until("$pieces pieces", sub { $t->snowflake($count) == $before + $pieces });
	if ($meanwhile)
	{
		$t->stop_pipeline('P');
		$meanwhile->();
	}
	else
	{
		my $pid = $t->worker('P');
		kill 'KILL', $pid;
		$t->wait_until('another worker', sub { ($t->status('P', 'pid') || $pid) != $pid });
	}
	$t->control('clear_faults');
	$t->sql("SELECT sfpipe_start('P')") if $meanwhile;
	return $t->catch_up('P');
}

for my $class (qw(PipeTest UpstreamTest))
{
	my $t = $class->new;
	my $sql = sub { my ($statement) = @_; return sub { $t->source_sql($statement) } };

	LargeValues::create_function($t);
	$t->source_sql('CREATE TABLE docs (id int PRIMARY KEY, body text); ALTER TABLE docs REPLICA IDENTITY FULL;
		CREATE TABLE bag (n int, body text); ALTER TABLE bag REPLICA IDENTITY FULL;
		INSERT INTO bag VALUES (0, large(4200000))');
	LargeValues::start_pipeline($t, 'P', 'docs', mirror_schema => 'app', channels => 3, batch_rows => 1);
	$t->catch_up('P');

	interrupt($t, 2, sub { $t->sql("SELECT sfpipe_add_table('P', 'bag')") });
	is(LargeValues::ops($t, 'P', 'bag'), 'PPPPPR', "$class: a backfill reads the row again");

	# Each row is three pieces and itself.
	interrupt($t, 1, $sql->('INSERT INTO docs VALUES (1, large(4200000)), (2, NULL)'));
	is(LargeValues::ops($t, 'P', 'docs'), 'PPPII', "$class: a replay goes on with the next piece");

	# The sources share the code that the rest is about, so each takes a part.
	if ($class eq 'UpstreamTest')
	{
		interrupt($t, 2, $sql->('UPDATE bag SET body = NULL'));
		like(LargeValues::ops($t, 'P', 'bag'), qr/RPPPDI$/, "$class: a small insert stays behind the split delete of its update");
	}
	else
	{
		interrupt($t, 4, $sql->('UPDATE bag SET n = 2'));
		like(LargeValues::ops($t, 'P', 'bag'), qr/RPPPDPPPI$/, "$class: a replay goes on between the halves of an update");
		interrupt($t, 3, $sql->('UPDATE docs SET body = large(4200000) WHERE id = 1'),
			sub { $t->sql("SELECT sfpipe_set('P', 'compression', 'zstd')") });
		like(LargeValues::ops($t, 'P', 'docs'), qr/IPPPU$/, "$class: a row lands once if it fits by the time of its replay");
	}

	is(Replay::compare($t, 'P', 'docs', 'bag'), '', "$class: the log has each row once");
	Verified::is_verified($t, 'P', "$class: the mirrors are equal");
	$t->node->stop;
}

done_testing();
