# A new copy of a table that has a mirror sends only the rows that differ, from either source.
use strict;
use warnings;

use PipeTest;
use Replay;
use Test::More;
use UpstreamTest;
use Verified;

my $tables = <<'SQL';
CREATE TABLE orders (id int PRIMARY KEY, note text, big text);
ALTER TABLE orders ALTER big SET STORAGE EXTERNAL;
INSERT INTO orders SELECT g, 'n' || g, CASE WHEN g % 500 = 0 THEN repeat('x', 3000) END FROM generate_series(1, 3000) g;
CREATE TABLE kinds (name text, at timestamptz, yes bool, price numeric, fee numeric(6,2), ratio float8, part real, day date,
	clock time, stamp timestamp, doc jsonb, tags text[], raw bytea, cash money, email text, PRIMARY KEY (name, at));
INSERT INTO kinds SELECT E'é "k"\\,' || g, timestamptz '2026-03-01 09:30Z' + g * interval '0.25 s', g % 2 = 0, g / 8.0, g, (g - 9) / 7.0,
	CASE g WHEN 3 THEN 'NaN' ELSE g / 3.0 END, CASE g WHEN 4 THEN 'infinity' ELSE date '2026-01-01' + g END, '10:00', '2026-03-01 10:20:30.5',
	jsonb_build_object('zz', g, 'a b', jsonb_build_array(1.50, null, E'ü\n'), 'a', '{}'::jsonb), ARRAY['x', NULL], '\x00ff', g * 1000, 'e' || g
FROM generate_series(1, 20) g;
INSERT INTO kinds (name, at) VALUES ('', '2026-01-01Z');
CREATE TABLE events (id uuid, day date, n int, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
CREATE TABLE jan PARTITION OF events FOR VALUES FROM ('2026-01-01') TO ('2026-02-01');
CREATE TABLE feb PARTITION OF events FOR VALUES FROM ('2026-02-01') TO ('2026-03-01');
INSERT INTO events SELECT md5((g / 2)::text)::uuid, date '2026-01-01' + g % 59, g FROM generate_series(1, 800) g;
CREATE TABLE bag (n int);
ALTER TABLE bag REPLICA IDENTITY FULL;
INSERT INTO bag VALUES (1), (1);
SQL

my $t;

sub mirror { my ($columns, $rest) = @_; return $t->snowflake("SELECT $columns FROM ANALYTICS.APP.$rest"); }
sub last_position { return $t->snowflake('SELECT MAX(epoch * 10000000000 + lsn) FROM ANALYTICS.RAW.P_LOG'); }

# What the work makes the pipeline send, other than streamed changes, as "orders R 2".
sub sent_by
{
	my ($work) = @_;
	my $before = last_position();
	ref $work ? $work->() : $t->sql($work);
	$t->catch_up('P');
	return join ', ', split /\n/, $t->snowflake("SELECT SPLIT_PART(source, '.', 2) || ' ' || op || ' ' || COUNT(*)
		FROM ANALYTICS.RAW.P_LOG WHERE epoch * 10000000000 + lsn > $before AND (op IN ('R', 'T') OR op = 'D' AND xid IS NULL)
		GROUP BY source, op ORDER BY 1");
}

sub lose_slot
{
	my ($changes) = @_;
	my $slot = $t->status('P', 'slot_name');
	$t->sql("SELECT sfpipe_stop('P')");
	$t->wait_until('a free slot', sub { !$t->source_error_of("SELECT pg_drop_replication_slot('$slot')") });
	$t->source_sql($changes);
	$t->sql("SELECT sfpipe_start('P')");
	return $t->wait_for_state('P', 'failed');
}

sub check_lost_slot
{
	my $bag = 'bag R 2, bag T 1';
	is(sent_by("SELECT sfpipe_resync('P')"), $bag, 'a resync of equal tables copies only the one without a key');

	# The mirrors have not applied this when the slot is lost, and the gap undoes it.
	my $synced = mirror('MAX(_sfpipe_synced_at)', 'ORDERS');
	$t->source_sql('INSERT INTO orders VALUES (5000)');
	$t->wait_until('a row', sub { $t->snowflake('SELECT COUNT(*) FROM ANALYTICS.RAW.P_LOG WHERE new:id::VARCHAR = \'5000\'') });
	lose_slot(<<'SQL');
UPDATE orders SET note = NULL WHERE id = 7; UPDATE orders SET big = repeat('y', 3000) WHERE id = 1000;
DELETE FROM orders WHERE id IN (1, 1500, 3000, 5000); INSERT INTO orders VALUES (0), (4000);
UPDATE kinds SET ratio = ratio * (1 + 3e-16) WHERE email = 'e1';
UPDATE kinds SET doc = doc || '{"a": {"b": 1}}' WHERE email = 'e2';
UPDATE kinds SET stamp = stamp + interval '1 microsecond' WHERE email = 'e3';
UPDATE kinds SET email = 'other' WHERE email = 'e5';
UPDATE kinds SET tags = '{}' WHERE name = '';
DELETE FROM kinds WHERE email = 'e6';
DROP TABLE jan; DELETE FROM events WHERE n = 40; UPDATE events SET n = 0 WHERE n = 41;
SQL
	is(sent_by("SELECT sfpipe_resync('P')"),
		"$bag, events D 1, events R 1, events T 1, kinds D 1, kinds R 5, orders D 4, orders R 4",
		'after a lost slot, just the differences are sent, however small');
	Verified::is_verified($t, 'P', 'and the mirrors are equal');
	is(Replay::compare($t, 'P', qw(orders events)), '', 'so is a replay of the log');
	is(mirror("LISTAGG(id, ' ') WITHIN GROUP (ORDER BY id)", "ORDERS WHERE _sfpipe_synced_at > TO_TIMESTAMP_TZ('$synced') AND id < 5000"),
		'0 1 7 1000 1500 3000 4000', 'only those rows have a new _SFPIPE_SYNCED_AT');
	is(mirror('COUNT(*)', 'ORDERS WHERE _sfpipe_deleted AND id < 5000'), 3, 'the deleted ones are kept');
	is(mirror('COUNT(*), COUNT(_sfpipe_valid_to)', 'ORDERS_HISTORY WHERE id < 5000'), '3004|5', 'and the history has no other versions');
	return;
}

sub check_other_copies
{
	is(sent_by(sub { $t->source_sql('ALTER TABLE orders ALTER id TYPE bigint') }), '', 'integer to bigint sends no rows');
	is(sent_by(sub { $t->source_sql('ALTER TABLE orders ALTER note TYPE text USING replace(note, $$n299$$, $$m$$)') }),
		'orders R 11', 'a rewrite sends the rows that it has changed');

	# The updates come before the copy begins, so they name keys and TOASTed values that the mirror lacks.
	sent_by(sub { $t->source_sql("BEGIN; ALTER TABLE orders ALTER id TYPE bigint USING CASE id WHEN 500 THEN -id ELSE id END,
		ALTER big TYPE text USING translate(big, 'x', 'z'), ALTER big SET STORAGE EXTERNAL;
		UPDATE orders SET note = note || '!' WHERE abs(id) IN (500, 2000); COMMIT") });
	is(Replay::compare($t, 'P', 'orders'), '', 'updates that follow a rewrite in its transaction leave the log equal');
	Verified::is_verified($t, 'P', 'and the mirrors');

	sent_by("SELECT sfpipe_remove_table('P', 'events')");
	$t->source_sql('UPDATE events SET n = -1 WHERE n = 42');
	is(sent_by("SELECT sfpipe_add_table('P', 'events')"), 'events R 1', 'a table that is added again sends what it has missed');

	$t->snowflake(q{UPDATE ANALYTICS.APP.ORDERS SET note = 'wrong' WHERE id = 9; DELETE FROM ANALYTICS.APP.ORDERS WHERE id = 10;
		INSERT INTO ANALYTICS.APP.ORDERS (id, _sfpipe_deleted) VALUES (1e30, FALSE)});
	is(sent_by("SELECT sfpipe_resync('P', 'orders')"), 'orders D 1, orders R 2', 'edits of the mirror are undone');
	is(sent_by("SELECT sfpipe_resync('P', 'kinds', copy_all => true)"), 'kinds R 20, kinds T 1', 'copy_all sends every row');

	$t->snowflake('INSERT INTO ANALYTICS.APP.KINDS SELECT * FROM ANALYTICS.APP.KINDS LIMIT 1');
	is(sent_by("SELECT sfpipe_resync('P', 'kinds')"), 'kinds R 20, kinds T 1', 'so does a mirror with a key twice');
	Verified::is_verified($t, 'P', 'the mirrors are equal after all of those');
	return;
}

# What a resync sends if the log has these changes, the mirrors have not applied them, and the slot was lost before $gap.
# With $is_cut, the first round times out, and is then done in smaller windows.
sub sent_after_unapplied
{
	my ($changes, $gap, $is_cut) = @_;
	my $epoch = $t->sql('SELECT epoch FROM sfpipe.progress');

	# Every write to the mirrors has this fence.
	$t->fault('error', on => 'statement', containing => 'version + 1, NULL', status => 422, code => '000904', count => -1);
	$t->source_sql($changes);
	my $end = $t->source_sql('SELECT pg_current_wal_insert_lsn(); SELECT FROM pg_current_xact_id()');
	$t->wait_until('the rows to land', sub { $t->sql("SELECT resume_lsn >= '$end' FROM sfpipe.progress") eq 't' });
	lose_slot($gap);
	return sent_by(sub {
		$t->sql("SELECT sfpipe_resync('P')");
		$t->wait_until('the new epoch', sub { $t->sql("SELECT epoch > $epoch AND resume_lsn >= start_lsn FROM sfpipe.progress") eq 't' });
		$t->control('clear_faults');
		$t->fault('error', on => 'statement', containing => "NULL), altered = '", status => 422, code => '000630') if $is_cut;
	});
}

sub check_unapplied_rows
{
	$t->source_sql('CREATE TABLE people (id int PRIMARY KEY, email text); INSERT INTO people VALUES (1), (2);
		CREATE TABLE moved (id int PRIMARY KEY); INSERT INTO moved VALUES (1), (2);
		CREATE TABLE grown (id int PRIMARY KEY); CREATE TABLE notes (id int PRIMARY KEY, n int, big text);
		CREATE TABLE rekeyed (id int PRIMARY KEY, v int); INSERT INTO rekeyed VALUES (1, 1);
		ALTER TABLE notes ALTER big SET STORAGE EXTERNAL; INSERT INTO notes SELECT g, 0, repeat(g::text, 3000) FROM generate_series(1, 3) g');
	sent_by("SELECT sfpipe_add_table('P', t) FROM unnest('{people,moved,grown,notes,rekeyed}'::text[]) t");
	my $sent = sent_after_unapplied('UPDATE notes SET id = id + 10; INSERT INTO grown VALUES (1); UPDATE rekeyed SET v = 2;
		ALTER TABLE moved RENAME TO away; INSERT INTO away VALUES (6001); ALTER TABLE away RENAME TO moved;
		INSERT INTO moved VALUES (6002); INSERT INTO people VALUES (6003, $$c$$)',
		'DELETE FROM moved WHERE id = 6001; DELETE FROM people WHERE id = 6003; ALTER TABLE grown ADD n int;
		UPDATE notes SET big = NULL WHERE id = 11; DELETE FROM notes WHERE id = 12;
		ALTER TABLE rekeyed DROP CONSTRAINT rekeyed_pkey, ADD PRIMARY KEY (id, v)');
	like($sent, qr/grown R 1, grown T 1, moved R 3, moved T 1, notes R 2, notes T 1, people D 1, rekeyed R 1, rekeyed T 1$/,
		'a table is copied after DDL or a change of key, and compared if it only has a hashed column');
	is(Replay::compare($t, 'P', qw(grown moved notes people rekeyed)), '', 'a replay of the log is equal to the tables');
	Verified::is_verified($t, 'P', 'and so are the mirrors');

	my @update = ('UPDATE notes SET n = n + 1', '');
	unlike(sent_after_unapplied(@update), qr/notes/, 'an update that left out a TOASTed value costs nothing with one channel');
	sent_by("SELECT sfpipe_set('P', 'channels', '2')");
	like(sent_after_unapplied(@update), qr/notes R 2, notes T 1$/, 'but with several it may follow a gap, so its table is copied');
	like(sent_after_unapplied('UPDATE notes SET n = n + 1; UPDATE orders SET note = note WHERE id BETWEEN 1 AND 99', '', 1),
		qr/notes R 2, notes T 1$/, 'also if a window of its own has applied the update');
	return;
}

sub check_interruption
{
	my $percent = sub { $t->sql("SELECT backfill_percent FROM sfpipe_tables WHERE source = 'public.orders' AND state = 'backfilling'") || 0 };
	my $queries = sub { grep { /SHA2/ } map { $_->{statement} // () } $t->requests('statement') };

	$t->source_sql('ANALYZE');
	$t->snowflake(q{UPDATE ANALYTICS.APP.ORDERS SET note = 'wrong', big = 'wrong' WHERE id IN (20, 2000, 2500)});
	my $sent = sent_by(sub {
		$t->sql("SELECT sfpipe_set('P', 'backfill_rate', '80kB'); SELECT sfpipe_resync('P', 'orders')");
		$t->wait_until('progress', sub { $percent->() > 30 });
		is(mirror('note', 'ORDERS WHERE id = 20'), 'wrong', 'readers see the old rows meanwhile');
		$t->source_sql('UPDATE orders SET note = $$new$$ WHERE id = 2000; UPDATE orders SET id = -1 WHERE id = 2500');
		$t->sql('SELECT pg_terminate_backend(' . $t->worker('P') . ')');
		$t->wait_until('more progress', sub { $percent->() > 60 });
		$t->sql("SELECT sfpipe_set('P', 'backfill_rate', '0')");
	});
	like($sent, qr/^(orders D 1, )?orders R [345]$/, 'a kill, and changes that leave a wrong TOASTed value alone, cost a few rows');
	like(($queries->())[-1], qr/t."ID" > /, 'the comparison went on from where it was');
	Verified::is_verified($t, 'P', 'and leaves the mirrors equal');

	# The mirror has a row that the source lacks, and that is erased once its digest has been read.
	$t->snowflake('INSERT INTO ANALYTICS.APP.ORDERS (id, _sfpipe_deleted) VALUES (7777, FALSE)');
	$sent = sent_by(sub {
		$t->sql("SELECT sfpipe_set('P', 'backfill_rate', '80kB'); SELECT sfpipe_resync('P', 'orders')");
		$t->wait_until('progress', $percent);
		$t->sql(q{SELECT sfpipe_erase('P', 'orders', '{"id": 7777}'); SELECT sfpipe_set('P', 'backfill_rate', '0')});
	});
	is($sent . mirror('COUNT(*)', 'ORDERS WHERE id = 7777'), '0', 'an erased key stays neither in the mirror nor in a D row');

	lose_slot('DELETE FROM orders WHERE id > 100');
	like(sent_by("SELECT sfpipe_resync('P')"), qr/orders T 1/, 'a table that has lost most of its rows is copied');
	Verified::is_verified($t, 'P', 'which ends equal too');
	return;
}

for my $class (qw(PipeTest UpstreamTest))
{
	$t = $class->new(settings => { commit_delay => 0, max_channel_requests => 0 });
	$t->source_sql($tables);
	$t->sql("SELECT sfpipe_set_hash_key('default', '" . 'k' x 32 . "')");
	$t->create_pipeline('P', 'orders,kinds,events,bag', mirror_schema => 'APP', mirror_interval => '1h', mirror_types => 'native',
		mirror_metadata => 'on', hash_columns_like => 'email', batch_bytes => '16kB', max_channel_requests => 0,
		flush_interval => '10ms', commit_poll_interval => '10ms');
	$t->sql("SELECT sfpipe_set_table('P', 'orders', s, 'on') FROM unnest('{history,soft_delete}'::text[]) s; SELECT sfpipe_start('P')");
	$t->catch_up('P');

	subtest "$class: a lost slot" => \&check_lost_slot;
	subtest "$class: other copies" => \&check_other_copies;
	subtest "$class: interruptions" => \&check_interruption;
	subtest "$class: unapplied rows" => \&check_unapplied_rows;
	is_deeply($t->control('statement_errors'), [], 'no statement failed');
	$t->node->stop;
}

done_testing();
