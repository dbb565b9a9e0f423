# sfpipe_query: types, parameters, partitions, cancelling and rights.
use strict;
use warnings;

use JSON::XS;
use PipeTest;
use Test::More;

my $t = PipeTest->new(settings => { partition_rows => 100 }, conf => "timezone = 'UTC'");

sub query
{
	my ($query, $columns, @parameters) = @_;
	my $arguments = join ', ', PipeTest::literal($query), @parameters;
	return "SELECT * FROM sfpipe_query('default', $arguments) AS t($columns)";
}

# One value as Snowflake spells it, read as a type of ours: the result, or the error.
sub read_as
{
	my ($type, $text, $ours, $stated_rows) = @_;
	my $metadata = { numRows => $stated_rows // 1, rowType => [ { name => 'V', type => $type } ] };
	$t->fault('reply', on => 'statement', status => 200, body => JSON::XS->new->canonical->encode(
		{ statementHandle => 'ab', data => [ [$text] ], resultSetMetaData => $metadata }));
	my (undef, $out, $error) = $t->node->psql('postgres', query('SELECT 1', "v $ours"));
	return $out . $error;
}

is( $t->sql(query(
		q{SELECT 99999999999999999999999999999999999999::NUMBER(38,0), -1.50::NUMBER(5,2), 0.1::DOUBLE,
		  'é"\\\\😀', TRUE, TRY_HEX_DECODE_BINARY('00ff'), '1969-12-31'::DATE, '23:59:59.5'::TIME,
		  '1969-12-31 23:59:59.75'::TIMESTAMP_NTZ, '2026-03-01 09:30:00.123456+02:00'::TIMESTAMP_TZ,
		  PARSE_JSON('{"a":[1,"undefined"]}'), NULL},
		'a numeric, b numeric(5,2), c float8, d text, e bool, f bytea, g date, h time, i timestamp,
		 j timestamptz, k jsonb, l int')),
	'9' x 38 . '|-1.50|0.1|é"\\😀|t|\x00ff|1969-12-31|23:59:59.5|1969-12-31 23:59:59.75|'
	  . '2026-03-01 07:30:00.123456+00|{"a": [1, "undefined"]}|',
	'every type converts');

is($t->sql("SELECT v FROM generate_series(1, 3) n, sfpipe_query('default', 'SELECT 2 * ?', n) AS t(v int)"),
	"2\n4\n6", 'a lateral call runs for each row');
is($t->sql("SELECT * FROM ROWS FROM (sfpipe_query('default', 'SELECT 7, 8') AS (a int, b text),
	generate_series(1, 2)) WITH ORDINALITY"), "7|8|1|1\n||2|2", 'sfpipe_query works in ROWS FROM beside another function');

for my $case (
	[ 'TIMESTAMP_TZ', '1.000000001 1110', 'text', '1969-12-31 18:30:01.000000001-05:30' ],
	[ 'timestamp_tz', '1.000000000 1500', 'timestamptz', '1970-01-01 00:00:01+00' ],
	[ 'timestamp_ltz', '1616173619500000000', 'timestamptz', '2021-03-19 17:06:59.5+00' ],
	[ 'time', '1000', 'time', '00:00:00.000001' ],
	[ 'date', '-719163', 'date', '0001-12-31 BC' ],
	[ 'array', '[undefined, "\"undefined"]', 'jsonb', '[null, "\"undefined"]' ],
	[ 'fixed', '12.00', 'int', '12' ],
	[ 'real', '-inf', 'float4', '-Infinity' ],
	[ 'real', 'NaN', 'float8', 'NaN' ],
	[ 'real', '4.9406564584124654E-324', 'float8', '5e-324' ],
	[ 'real', '1.0000000000000001E-1', 'numeric(3,2)', '0.10' ],
	[ 'real', '1.2E1', 'int', '12' ],
	[ 'fixed', '-0.' . '9' x 37, 'numeric', '-0.' . '9' x 37 ],
	[ 'boolean', 'TRUE', 'bool', 't' ],
	[ 'binary', '', 'bytea', '\x' ],
	[ 'date', '2932896', 'date', '9999-12-31' ],
	[ 'time', '86399.999999999', 'text', '23:59:59.999999999' ],
	[ 'timestamp_ntz', '-0.000000001', 'text', '1969-12-31 23:59:59.999999999' ],
	[ 'timestamp_ntz', '253402300799.999999000', 'timestamp', '9999-12-31 23:59:59.999999' ],
	[ 'timestamp_ltz', '-62135596800.000000000', 'timestamptz', '0001-01-01 00:00:00+00' ],
	[ 'variant', '1.' . '2' x 37, 'jsonb', '1.' . '2' x 37 ],
	[ 'variant', 'null', 'jsonb', 'null' ],
	[ 'map', '{"a": 1}', 'jsonb', '{"a": 1}' ],
	[ 'interval_year_month', '14', 'text', '14' ],
	[ 'decfloat', '-1.5e-50', 'numeric', '-0.' . '0' x 49 . '15' ],
	[ 'decfloat', '1.5e40', 'numeric', '15' . '0' x 39 ])
{
	is(read_as(@{$case}[ 0 .. 2 ]), $case->[3], "$case->[0] $case->[1] as $case->[2]");
}
for my $case (
	[ 'timestamp_ntz', '1.000000001', 'timestamp' ], [ 'timestamp_ntz', '1.5', 'timestamp(0)' ],
	[ 'timestamp_ntz', '1.0', 'date' ], [ 'date', '9' x 14, 'date' ], [ 'time', 'x', 'time' ],
	[ 'fixed', '1.234', 'numeric(5,2)' ], [ 'fixed', '1.5', 'int' ], [ 'fixed', '40000', 'int2' ],
	[ 'fixed', '9007199254740993', 'float8' ], [ 'real', '0.123456789012', 'float4' ],
	[ 'time', '0.000000001', 'time' ], [ 'timestamp_tz', '0.000000001 1440', 'timestamptz' ],
	[ 'timestamp_tz', '0.0 1500', 'timestamp' ], [ 'decfloat', '1e400', 'float8' ],
	[ 'variant', '[NaN]', 'jsonb' ], [ 'variant', '16777217', 'float4' ],
	[ 'interval_year_month', '14', 'interval' ],
	[ 'text', "a\0b", 'text' ], [ 'text', 'abc', 'varchar(2)' ])
{
	like(read_as(@$case), qr/ERROR: +column "v"/, "a $case->[0] that does not fit $case->[2] fails");
}
like(read_as('text', 'a', 'text', 2), qr/as many rows/, 'a short result fails');
like(read_as('text', [], 'text'), qr/neither a string nor null/, 'a result with a malformed value fails');

is( $t->sql(query(q{SELECT ? + 1, ?, '?', ?, ?, ?, CAST(? AS DATE)},
		'a int, b text, q text, c bool, d bytea, e text, f date',
		41, q{'it''s \ ?'}, 'true', q{'\x01'::bytea}, 'NULL', q{date '2026-01-02'})),
	q{42|it's \ ?|?|t|\x01||2026-01-02}, 'parameters stay values');
like($t->error_of(query('SELECT 1, 2', 'a int')), qr/returns 2 columns/, 'columns are counted');
like($t->error_of(query('SELECT * FROM nowhere', 'a int')), qr/does not exist.*Check the query's names/s,
	'errors come through');
is($t->sql('CREATE MATERIALIZED VIEW kept AS ' . query('SELECT 7', 'a int') . '; TABLE kept'),
	7, 'a materialized view can use sfpipe_query');

$t->snowflake('CREATE TABLE ANALYTICS.RAW.N (n NUMBER); INSERT INTO ANALYTICS.RAW.N VALUES '
	  . join ',', map { "($_)" } 1 .. 1050);
$t->settings(rows_per_resultset => 1000);
$t->fault($_, on => 'poll', skip => 3) for qw(error garbage lose_reply);
is( $t->sql(query('SELECT n FROM ANALYTICS.RAW.N ORDER BY n', 'n int')),
	join("\n", 1 .. 1050), 'partitions arrive in order, despite faults and the user\'s row limit');
is($t->counter('fault_garbage'), 1, 'a garbled partition was among the faults');

my $submitted = $t->counter('statement');
$t->fault('error', on => 'poll', status => $_, count => 2) for 429, 503, 429;
$t->fault('lose_request', on => 'poll', count => 2);
is($t->sql(query('SELECT 7', 'n int')), 7, 'polling goes on through eight failures in a row');
is($t->counter('statement') - $submitted . ' ' . $t->counter('cancel'), '1 0', 'the statement is neither cancelled nor run again');

$t->settings(statement_delay => 600);

# A session tries for only a second to cancel its statement, which a busy machine can miss.
my $error;
my $cancels = $t->wait_until('a cancel', sub {
	my $polls = $t->counter('poll');
	my $session = IPC::Run::start([ 'psql', '-Xc', query('SELECT 1', 'a int'), $t->node->connstr('postgres') ],
		'>', \my $out, '2>', \$error);
	$t->wait_until('a poll', sub { $t->counter('poll') > $polls });
	$t->sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query LIKE 'SELECT * FROM sfpipe_query%'");
	$session->finish;
	return $t->counter('cancel');
});
like($error, qr/canceling statement/, 'a query can be cancelled');
is($cancels, 1, 'a cancelled query is cancelled in Snowflake too');
$t->settings(statement_delay => 0);

$t->sql("CREATE ROLE app; GRANT EXECUTE ON FUNCTION sfpipe_query(text, text) TO app;
	CREATE VIEW me AS SELECT current_user AS name; GRANT SELECT ON me TO app;
	CREATE FUNCTION who() RETURNS name LANGUAGE sql AS 'TABLE me';
	CREATE DOMAIN mine AS int CHECK (who() = 'app')");
like($t->error_of('SET ROLE app; ' . query('SELECT 1', 'a int')),
	qr/must be owner of connection/, "another role's connection is refused");
$t->sql("SELECT sfpipe_alter_connection('default', owner => 'app')");
is($t->sql('SET ROLE app; ' . query('SELECT 1', 'a mine')), 1, 'a domain is checked as the caller, on its search path');

done_testing();
