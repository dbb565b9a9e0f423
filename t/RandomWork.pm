# A seeded mix of DML, DDL, faults and kills against a pipeline that is still backfilling.
package RandomWork;

use strict;
use warnings;

use File::Temp;
use IPC::Run;
use Time::HiRes qw(sleep);

sub pick { return $_[ rand @_ ]; }
sub number { return 1 + int rand($_[0] // 300); }

# Stored out of line, so that updates leave it unchanged.
sub big { return "CASE WHEN random() < 0.3 THEN repeat(md5(random()::text), 70) END"; }

sub fill
{
	my ($table, $from, $count) = @_;
	return "INSERT INTO $table (id, v, big, mood) SELECT g, g % 7, " . big() . ", enum_first(NULL::mood)
		FROM generate_series($from, $from + $count - 1) g";
}

my $columns = 'id int NOT NULL, v int NOT NULL, big text, mood mood';

sub create_tables
{
	my $external = join '', map { "ALTER TABLE $_ ALTER big SET STORAGE EXTERNAL;" }
	  qw(plain composite indexed whole keyless shifted named parted filtered);
	return "CREATE TYPE mood AS ENUM ('calm');
		CREATE TABLE plain ($columns, PRIMARY KEY (id));
		CREATE TABLE composite ($columns, tag text COLLATE \"POSIX\" DEFAULT md5(random()::text),
			PRIMARY KEY (v, tag, id));
		CREATE TABLE indexed ($columns);
		CREATE UNIQUE INDEX indexed_key ON indexed (v DESC, id);
		ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_key;
		CREATE TABLE whole ($columns, PRIMARY KEY (id));
		CREATE TABLE keyless ($columns);
		CREATE TABLE shifted ($columns, PRIMARY KEY (id) DEFERRABLE);
		ALTER TABLE whole REPLICA IDENTITY FULL;
		ALTER TABLE keyless REPLICA IDENTITY FULL;
		ALTER TABLE shifted REPLICA IDENTITY FULL;
		CREATE TABLE named ($columns);
		CREATE UNIQUE INDEX named_key ON named (id);
		ALTER TABLE named REPLICA IDENTITY FULL;
		CREATE TABLE filtered ($columns, secret text DEFAULT 'hidden', PRIMARY KEY (id));
		CREATE TABLE parted ($columns, PRIMARY KEY (id)) PARTITION BY RANGE (id);
		CREATE TABLE part0 (mood mood, big text, v int NOT NULL, id int NOT NULL);
		ALTER TABLE parted ATTACH PARTITION part0 FOR VALUES FROM (0) TO (100);
		CREATE TABLE part1 PARTITION OF parted FOR VALUES FROM (100) TO (200);
		CREATE TABLE part2 PARTITION OF parted FOR VALUES FROM (200) TO (300);
		CREATE TABLE rest PARTITION OF parted FOR VALUES FROM (400) TO (MAXVALUE);
		$external"
	  . join '', map { fill($_, 1, 250) . ';' }
	  qw(plain composite indexed whole keyless keyless shifted named parted filtered);
}

my @tables = qw(plain composite indexed whole keyless shifted named parted filtered);

sub dml
{
	my $table = shift // pick(@tables, qw(plain parted));
	my ($id, $other) = (number(), number(400));
	my $some = "id BETWEEN $id AND $id + " . int rand 12;
	return pick(
		fill($table, $other, number(5)) . ($table =~ /shifted|keyless/ ? '' : ' ON CONFLICT DO NOTHING'),
		fill($table, 400 + number(10_000), number(20)),
		"UPDATE $table SET v = v + 1 WHERE $some",
		"UPDATE $table SET mood = enum_last(mood) WHERE $some",
		"UPDATE $table SET big = " . big() . " WHERE $some",
		"UPDATE $table SET id = $other WHERE id = $id",
		"DELETE FROM $table WHERE id = $other; UPDATE $table SET id = $other WHERE id = $id",
		"UPDATE $table SET id = id + 1 WHERE id >= $id AND id < 299",
		"DELETE FROM $table WHERE $some",
		"MERGE INTO $table t USING generate_series($id, $id + 3) g ON t.id = g
			WHEN MATCHED AND t.v % 2 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET v = t.v + 3
			WHEN NOT MATCHED THEN INSERT (id, v) VALUES (g, 0)",
		"COPY $table (id, v) FROM PROGRAM 'seq -f %.0f,1 " . (20_000 + $other * 9) . ' '
		  . (20_005 + $other * 9) . "' (FORMAT csv)");
}

sub ddl
{
	my $table = pick(@tables);
	my $column = 'c' . number(3);
	my $n = int rand 4;
	my $bounds = 'FOR VALUES FROM (' . $n * 100 . ') TO (' . ($n + 1) * 100 . ')';
	my $label = 'm' . number(1000);
	return pick(
		"ALTER TABLE $table ADD $column int",
		"ALTER TABLE $table ADD $column int DEFAULT " . number(),
		"ALTER TABLE $table ADD $column text DEFAULT 'a\"b'; " . dml($table),
		"ALTER TABLE $table ADD $column int DEFAULT (random() * 100)::int",
		"ALTER TABLE $table DROP $column",
		"ALTER TABLE $table RENAME $column TO c" . number(3),
		"ALTER TABLE $table ALTER $column TYPE bigint USING length($column\::text)",
		"ALTER TABLE $table ALTER v TYPE bigint USING v + 1",
		"TRUNCATE $table; " . fill($table, 1, 200),
		"VACUUM FULL $table",
		"CLUSTER plain USING plain_pkey",
		"VACUUM FREEZE $table",
		"REINDEX TABLE $table",
		"ALTER TABLE $table RENAME TO moved; " . dml('moved') . "; ALTER TABLE moved RENAME TO $table",
		"ALTER TABLE plain SET UNLOGGED; " . dml('plain') . '; ALTER TABLE plain SET LOGGED',
		"ALTER TABLE plain REPLICA IDENTITY " . pick(qw(FULL DEFAULT DEFAULT NOTHING)),
		"DELETE FROM plain a USING plain b WHERE a.id = b.id AND a.v < b.v;
			ALTER TABLE plain DROP CONSTRAINT plain_pkey, ADD PRIMARY KEY (" . pick('id', 'id, v') . ')',
		"CREATE TABLE fresh (LIKE whole INCLUDING ALL); ALTER TABLE fresh REPLICA IDENTITY FULL;
			INSERT INTO fresh SELECT * FROM whole WHERE v <> 3; DROP TABLE whole;
			ALTER TABLE fresh RENAME TO whole",
		"ALTER TYPE mood ADD VALUE '$label'",
		"SELECT format('ALTER TYPE mood RENAME VALUE %L TO ''$label''', enum_first(NULL::mood)) \\gexec\n",
		"CREATE TABLE part$n PARTITION OF parted $bounds; " . fill('parted', $n * 100, 50),
		"ALTER TABLE parted DETACH PARTITION part$n; " . dml("part$n"),
		"ALTER TABLE parted ATTACH PARTITION part$n $bounds; " . dml('parted'),
		"ALTER TABLE parted DETACH PARTITION part$n; DELETE FROM part$n WHERE v = 2;
			ALTER TABLE parted ATTACH PARTITION part$n $bounds",
		"DROP TABLE part$n",
		"TRUNCATE part$n",
		"CREATE TABLE extra$n ($columns, PRIMARY KEY (id)); " . fill("extra$n", 1, 30),
		"DROP TABLE extra$n",
		pick('DROP INDEX named_key', 'CREATE UNIQUE INDEX named_key ON named (id)'),
		call(), call());
}

# On an upstream these fail, and disturb() makes them on the host.
sub call
{
	return pick(
		"SELECT sfpipe_set_table(:'pipeline', 'named', 'key', " . pick("'id'", "'id'", 'NULL') . ')',
		"SELECT sfpipe_resync(:'pipeline', lower(:'pipeline') || '." . pick(@tables) . "')");
}

# Whether the run has values that must go in pieces.
my $splits;

sub oversize
{
	my $table = pick(@tables);
	return "UPDATE $table SET big = repeat(md5(random()::text), 131100) WHERE ctid = (SELECT min(ctid) FROM $table WHERE id = "
	  . number(250) . ')';
}

sub transaction
{
	my $roll = rand;
	return oversize() . ';' if $splits && $roll < 0.02;
	return dml() . ';' if $roll < 0.55;
	return ddl() . ';' if $roll < 0.63;
	return 'BEGIN; ' . ddl() . '; ' . dml() . '; COMMIT;' if $roll < 0.72;
	return 'BEGIN; ' . dml() . '; SAVEPOINT s; ' . pick(dml(), ddl()) . '; '
	  . pick('ROLLBACK TO s', 'RELEASE s') . '; ' . dml() . '; '
	  . pick(('COMMIT') x 5, 'ROLLBACK') . ';'
	  if $roll < 0.9;
	return 'BEGIN; ' . dml() . '; SELECT pg_sleep(0.03); ' . dml() . '; COMMIT;';
}

# Many statements fail, as when a column is not there; that is part of the mix.
sub start_session
{
	my ($t, $pipeline, $transactions, $between) = @_;
	my $script = join "\n", "SET search_path = \L$pipeline\E, public; SET lock_timeout = '200ms';",
	  'SET synchronous_commit = ' . pick('on', 'off') . '; SELECT setseed(' . rand() . ');',
	  map { transaction() . ($between // ' SELECT pg_sleep(0.004);') } 1 .. $transactions;

	# Not through a pipe, which a restarted server would inherit and hold open.
	my $file = File::Temp->new(DIR => $t->node->basedir, UNLINK => 0);
	print {$file} $script;
	close $file or die "could not write $file: $!\n";
	return IPC::Run::start(
		[ 'psql', '-Xq', '-v', "pipeline=$pipeline", '-d', $t->source->connstr('postgres') ],
		'<', "$file", '>', '/dev/null', '2>', '/dev/null');
}

# The sessions go on meanwhile, so the pipeline misses some of their work.
sub lose_slot
{
	my ($t, $pipeline) = @_;
	my $slot = $t->status($pipeline, 'slot_name');

	$t->sql("SELECT sfpipe_stop('$pipeline')");
	$t->wait_until('a free slot', sub { $t->source_error_of("SELECT pg_drop_replication_slot('$slot')") !~ /is active/ });
	$t->sql("SELECT sfpipe_start('$pipeline')");
	$t->wait_for_state($pipeline, 'failed');
	return $t->sql("SELECT sfpipe_resync('$pipeline')");
}

sub disturb
{
	my ($t, $pipeline, $crashes) = @_;
	my $roll = rand;
	my $node = pick($t->node, $t->source);

	$t->error_of("\\set pipeline $pipeline\n" . call()) if $t->has_upstream && rand() < 0.5;
	if ($roll < 0.15 && $t->has_upstream)
	{
		$t->source_sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity
			WHERE application_name ~ '^snowflake_pipe' AND random() < 0.6");
	}
	elsif ($roll < 0.3)
	{
		$t->sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity
			WHERE backend_type IN ('snowflake_pipe stream', 'snowflake_pipe mirror')");
	}
	elsif ($roll < 0.3 + $crashes)
	{
		$node->stop('immediate');

		# PostgreSQL's recovery fails once if the crash has lost the abort record of a SET UNLOGGED.
		$node->start(fail_ok => 1) or $node->start;
	}
	elsif ($roll < 0.55)
	{
		$t->sql("SELECT sfpipe_set('$pipeline', 'channels', '" . pick(1, 3, 16) . "')");
	}
	else
	{
		$t->fault(pick(qw(lose_reply lose_request stale_token error)), skip => int rand 10);
	}
	return;
}

# Starts the pipeline R<seed> on the schema r<seed>, and returns its name.
sub begin
{
	my ($t, $seed, %options) = @_;
	my ($pipeline, $schema) = ("R$seed", "r$seed");

	srand $seed;
	$t->control('clear_faults', seed => $seed);
	$t->vary_account($seed) if $options{mirror_schema};
	$t->settings(
		max_channel_rate => 0,
		max_channel_requests => 0,
		commit_delay => pick(0, 0.02),
		channel_commit_delay => { _2 => 0.15, _7 => 0.08 });
	$t->source_sql("CREATE SCHEMA $schema; SET search_path = $schema; SELECT setseed(" . rand() . ');'
		  . create_tables());
	$splits = ($options{on_oversize_value} // '') eq 'split';
	if ($splits)
	{
		$options{compression} = 'none';
		$t->sql("SET search_path = $schema;" . oversize());
	}
	$t->create_pipeline(
		$pipeline, '',
		channels => (1, 3, 16)[ $seed % 3 ],
		batch_bytes => pick('8kB', '32kB'),
		backfill_rate => pick('0', '600kB'),
		backfill_workers => $t->has_upstream ? pick(1, 3, 3) : pick(1, 1, 2),
		max_channel_rate => 0,
		max_channel_requests => 0,
		flush_interval => '20ms',
		commit_poll_interval => '20ms',
		heartbeat_interval => $seed % 2 ? '0' : '100ms',
		%options);
	$t->sql("CREATE SCHEMA $schema") if $t->has_upstream;
	$t->sql("SELECT sfpipe_add_schema('$pipeline', '$schema');
		SELECT sfpipe_add_table('$pipeline', '$schema.filtered',
			exclude_columns => '{secret}', row_filter => 'id % 3 <> 0');
		SELECT sfpipe_set_table('$pipeline', '$schema.named', 'key', 'id');
		SELECT sfpipe_start('$pipeline')");
	return $pipeline;
}

# Returns the name and the tables as Replay takes them.
sub end
{
	my ($t, $pipeline) = @_;
	my $schema = lc $pipeline;

	# A failed statement may have cut a sequence of DDL short.
	$t->source_error_of("ALTER TABLE $schema.plain SET LOGGED, REPLICA IDENTITY DEFAULT");
	$t->{lenient} = qr/filtered|moved/;
	return $pipeline, map { describe($t, $_) } split /\n/, $t->source_sql(
		"SELECT oid::regclass FROM pg_class WHERE relnamespace = '$schema'::regnamespace
		AND relkind IN ('r', 'p') AND NOT relispartition");
}

sub run
{
	my ($t, $seed, %options) = @_;
	my $pipeline = begin($t, $seed, %options);

	for (1 .. 4)
	{
		my @sessions = map { start_session($t, $pipeline, 25) } 1, 2;
		sleep rand 0.3;
		disturb($t, $pipeline, 0.1);
		$_->finish for @sessions;
	}

	fall_behind($t, $pipeline) if $t->has_upstream;
	reconcile($t, $pipeline) if $options{mirror_schema};
	return end($t, $pipeline);
}

# A backlog is read in bulk, under more work and disturbances.  The upstream needs logical_decoding_work_mem = 1MB.
sub fall_behind
{
	my ($t, $pipeline) = @_;

	$t->catch_up($pipeline);
	$t->stop_pipeline($pipeline);
	$t->source_sql('CHECKPOINT;' . $t->padding(1000));
	$_->finish for map { start_session($t, $pipeline, 25, $t->padding(160)) } 1, 2;

	my $logged = -s $t->node->logfile;
	$t->settings(latency => 0.02);
	$t->sql("SELECT sfpipe_start('$pipeline')");
	$t->wait_until('reading in bulk', sub { $t->bulk_reader || $t->read_in_bulk($logged) });
	for (1 .. 2)
	{
		my $session = start_session($t, $pipeline, 10, $t->padding(100));
		sleep rand 0.3;
		disturb($t, $pipeline, 0.1);
		$session->finish;
	}
	$t->settings(latency => 0);
	return;
}

# Complete mirrors miss some work, and are compared with their tables under more of it.
sub reconcile
{
	my ($t, $pipeline) = @_;
	$t->catch_up($pipeline);
	my $session = start_session($t, $pipeline, 40);
	lose_slot($t, $pipeline);
	$session->finish;
	for (1 .. 2)
	{
		$session = start_session($t, $pipeline, 25);
		sleep rand 1;
		disturb($t, $pipeline, 0.1);
		$session->finish;
	}
	return;
}

sub describe
{
	my ($t, $name) = @_;
	return $name if !$t->source_sql("SELECT 1 FROM pg_attribute WHERE attrelid = '$name'::regclass AND attname = 'secret'");
	return [ $name, "SELECT to_jsonb(t) - 'secret' FROM $name t WHERE id % 3 <> 0" ];
}

sub clean_up
{
	my ($t, $pipeline) = @_;
	$t->sql("SELECT sfpipe_drop('$pipeline')");
	return $t->source_sql("DROP SCHEMA \L$pipeline\E CASCADE");
}

# SFPIPE_SEEDS is a count, or a range such as 17-17.
sub seeds
{
	my ($default) = @_;
	my ($from, $to) = ($ENV{SFPIPE_SEEDS} // $default) =~ /^(?:(\d+)-)?(\d+)$/;
	return ($from // 1) .. $to;
}

1;
