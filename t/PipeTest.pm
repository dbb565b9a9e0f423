# A server, an emulator and a pipeline: what most tests begin with.
package PipeTest;

use strict;
use warnings;

use Carp;
use HTTP::Tiny;
use IPC::Open2;
use JSON::XS;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More ();
use Time::HiRes qw(sleep time);

my $json = JSON::XS->new->latin1->canonical->allow_nonref;
my $servers = 0;

# Starts both, and creates the extension and the connection "default".
# Takes conf (more lines), init (arguments for the node's init), settings (the emulator's) and
# version (the extension's).
sub new
{
	my ($class, %args) = @_;
	my $self = $class->new_emulator(%{ $args{settings} // {} });

	$self->start_server(%args);
	$self->sql('CREATE EXTENSION snowflake_pipe' . ($args{version} ? " VERSION '$args{version}'" : ''));
	$self->create_connection('default');
	return $self;
}

# The same with an earlier release and its library.  Skips the test if that has not been built.
sub new_released
{
	my ($class, $version, %settings) = @_;
	my $directory = "$ENV{SFPIPE_RELEASES}/$version";

	Test::More::plan(skip_all => "release $version is built from git's history: run \"git fetch --unshallow\" in a clone")
	  unless -e "$directory/snowflake_pipe.so";
	my $self = $class->new(
		version => $version,
		conf => "dynamic_library_path = '$directory:\$libdir'",
		settings => \%settings);
	$self->{is_released} = 1;
	return $self;
}

# Restarts a server of an earlier release with this library, and returns once the catalog is updated.
sub upgrade
{
	my ($self) = @_;
	$self->node->append_conf('postgresql.conf', "dynamic_library_path = '\$libdir'");
	$self->node->restart;
	$self->{is_released} = 0;
	$self->wait_until('the launcher to update the extension', sub {
		$self->sql(q{SELECT installed_version = default_version FROM pg_available_extensions WHERE name = 'snowflake_pipe'}) eq 't' });
	return;
}

sub start_server
{
	my ($self, %args) = @_;
	my $node = $self->{node} = PostgreSQL::Test::Cluster->new($args{name} // 'source' . $servers++);
	$node->init(
		allows_streaming => 'logical',
		extra => [ '--encoding=UTF8', '--no-locale' ],
		@{ $args{init} // [] });
	$node->append_conf('postgresql.conf',
		join "\n", scalar(`scripts/server-settings`),
		'restart_after_crash = on', 'log_statement = none', 'max_connections = 40',
		'shared_buffers = 32MB', $args{conf} // '');
	$node->start;
	return;
}

# Only the emulator, as an empty account.  It ends with the test.
sub new_account
{
	my ($class) = @_;
	my $directory = PostgreSQL::Test::Utils::tempdir();

	open2(my $out, my $in, 'python3', '-m', 'emulator', $directory);
	my $self = bless $json->decode(<$out> // croak 'the emulator did not start'), $class;
	$self->{lifeline} = $in;
	$self->{key_file} = "$directory/key.p8";
	return $self;
}

# The same with the warehouse WH, the schema ANALYTICS.RAW, and the user and role LOADER, which
# may use whatever is made in that database.
sub new_emulator
{
	my ($class, %settings) = @_;
	my $self = $class->new_account;

	$self->snowflake(
		join ';', 'CREATE ROLE LOADER; CREATE USER LOADER DEFAULT_ROLE = LOADER; GRANT ROLE LOADER TO USER LOADER;
		GRANT ROLE LOADER TO ROLE SYSADMIN; CREATE WAREHOUSE WH; GRANT USAGE ON WAREHOUSE WH TO ROLE LOADER;
		CREATE DATABASE ANALYTICS; GRANT ALL ON DATABASE ANALYTICS TO ROLE LOADER',
		(map {"GRANT ALL ON FUTURE $_ IN DATABASE ANALYTICS TO ROLE LOADER"} qw(SCHEMAS TABLES VIEWS PIPES STAGES)),
		'CREATE SCHEMA ANALYTICS.RAW');
	$self->rotate_key;
	$self->settings(default_warehouse => 'WH', %settings);
	return $self;
}

# Gives LOADER the grants for serverless rounds, or with 'REVOKE' takes them back.
sub allow_tasks
{
	my ($self, $verb) = @_;
	my $to = $verb ? 'FROM' : 'TO';
	return $self->snowflake(join ';', map { ($verb // 'GRANT') . " $_ $to ROLE LOADER" }
		'EXECUTE TASK, EXECUTE MANAGED TASK ON ACCOUNT', 'IMPERSONATE ON USER LOADER');
}

# For random tests: makes the account one of the kinds that a new pipeline's self-test can find.
sub vary_account
{
	my ($self, $seed) = @_;
	$self->settings(async_jobs => $seed % 2 ? 'shared' : 'separate', task_await => $seed % 3 ? 'silent' : 'reports');
	return $self->allow_tasks($seed % 4 < 2 ? () : 'REVOKE');
}

sub node { return $_[0]{node}; }

# Gives LOADER a new key, in key_file unless another is named.  Its access token is "secret-token".
sub rotate_key
{
	my ($self, $file) = @_;
	$file //= $self->{key_file};
	system_or_bail('openssl', 'genpkey', '-quiet', '-algorithm', 'RSA', '-out', $file);
	my $public_key = `openssl pkey -pubout -in '$file'`;
	$self->control('credentials', user => 'LOADER', public_key => $public_key, token => 'secret-token');
	return;
}

sub literal
{
	my ($text) = @_;
	return defined $text ? "'" . $text =~ s/'/''/gr . "'" : 'NULL';
}

# PostgreSQL's side.

sub sql
{
	my ($self, $sql) = @_;
	return $self->{node}->safe_psql($self->{dbname} // 'postgres', $sql);
}

# The captured server, which UpstreamTest has apart from this one.
sub source { return $_[0]{node}; }
sub installation { return; }
sub has_upstream { return defined $_[0]{upstream}; }
sub source_error_of { my ($self, $sql) = @_; return ($self->source->psql($self->{dbname} // 'postgres', $sql))[2]; }
sub source_sql { my ($self, $sql) = @_; return $self->sql($sql); }

# What a statement that should fail prints.
sub error_of
{
	my ($self, $sql) = @_;
	return ($self->{node}->psql($self->{dbname} // 'postgres', $sql))[2];
}

# Arguments override those of sfpipe_create_connection; undef leaves one out.
sub create_connection
{
	my ($self, $name, %overrides) = @_;
	my %args = (
		account => $self->{account},
		user_name => 'LOADER',
		private_key_file => $self->{key_file},
		url => $self->{url},
		ca_file => $self->{ca_file},
		%overrides);
	my $list = join ', ', map { "$_ => " . literal($args{$_}) }
		grep { defined $args{$_} } keys %args;
	return $self->sql('SELECT sfpipe_create_connection(' . literal($name) . ", $list)");
}

# Most tests compare the log's rows and the mirrors' columns exactly, so they start without these extras.
my %plain = (heartbeat_interval => 'none', mirror_types => 'text', mirror_metadata => 'false', on_oversize_value => 'stop');

# Records a pipeline in ANALYTICS.RAW, with no object in Snowflake.  An option of undef gets its default.
sub define_pipeline
{
	my ($self, $name, $tables, %options) = @_;
	%options = (%plain, %options) unless $self->{is_released};
	my $arguments = join ', ', map { literal($_) } $name, 'ANALYTICS', 'RAW', "{$tables}";
	return $self->sql(
		"SELECT sfpipe_create($arguments, options => " . literal($json->encode(\%options)) . ')');
}

# The same, with its log table and pipe.
sub create_pipeline
{
	my ($self, $name, $tables, %options) = @_;
	$self->create_pipe($options{pipe} // $name, $options{log_table} // "${name}_LOG");
	return $self->define_pipeline($name, $tables, %options);
}

sub start_pipeline
{
	my ($self, $name, @rest) = @_;
	$self->create_pipeline($name, @rest);
	return $self->sql("SELECT sfpipe_start('$name')");
}

sub status
{
	my ($self, $name, $columns) = @_;
	return $self->sql("SELECT $columns FROM sfpipe_status WHERE name = '$name'");
}

sub worker
{
	my ($self, $name) = @_;
	return $self->wait_until('a worker', sub { $self->status($name, 'pid') });
}

# The numbers in a process's status file, with its pid and its count of open files.
sub footprint
{
	my ($self, $pid) = @_;
	return { slurp_file("/proc/$pid/status") =~ /^(\w+):\s+(\d+)/mg,
		pid => $pid, files => scalar(() = glob "/proc/$pid/fd/*") };
}

# Polls until the function returns true.  It may die meanwhile, as the server may be restarting.
sub wait_until
{
	my ($self, $what, $condition) = @_;
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;
	while (time < $deadline)
	{
		my $result = eval { $condition->() };
		return $result if $result;
		sleep 0.05;
	}
	my $problem = $@;
	my $status = eval { $self->sql('SELECT to_json(s) FROM sfpipe_status s') } // '';
	croak "timed out waiting for $what\n$problem$status";
}

sub wait_for_status
{
	my ($self, $name, $condition) = @_;
	return $self->wait_until($condition, sub { $self->status($name, $condition) eq 't' });
}

# sfpipe_stop() waits for the worker only briefly.
sub stop_pipeline
{
	my ($self, $name) = @_;
	$self->sql("SELECT sfpipe_stop('$name')");
	return $self->wait_for_status($name, 'pid IS NULL');
}

# Sends SIGSTOP to a worker while it sleeps, since at other times it may hold a lock that every session needs.
sub suspend
{
	my ($self, $pid) = @_;
	return $self->wait_until('a sleeping worker', sub {
		kill 'STOP', $pid;
		return 1 if $self->sql("SELECT wait_event_type FROM pg_stat_activity WHERE pid = $pid") eq 'Extension';
		kill 'CONT', $pid;
		return 0;
	});
}

sub wait_for_state
{
	my ($self, $name, $state) = @_;
	return $self->wait_for_status($name, "state = '$state'");
}

# Dies unless everything committed so far arrives.
sub catch_up
{
	my ($self, $name) = @_;
	my $timeout = $PostgreSQL::Test::Utils::timeout_default;
	$self->sql("SELECT sfpipe_wait('$name', '$timeout s')") eq 't'
	  or croak "$name did not catch up: " . $self->status($name, 'to_json(sfpipe_status)');
	return;
}

# A standby of the source that can take over; from PostgreSQL 17 on, with the pipelines' slots.
sub add_standby
{
	my ($self) = @_;
	my $primary = $self->source;
	my $name = 'standby' . $servers++;
	my $standby = PostgreSQL::Test::Cluster->new($name, $self->installation);

	$self->source_sql("SELECT pg_create_physical_replication_slot('$name', true)");
	$primary->backup($name);
	$standby->init_from_backup($primary, $name, has_streaming => 1);
	$standby->append_conf('postgresql.auto.conf', "primary_slot_name = '$name'\nhot_standby_feedback = on
		primary_conninfo = '" . $primary->connstr . " dbname=postgres'");
	$standby->start;
	return $standby if $self->source_sql('SHOW server_version_num') < 170000;

	$standby->safe_psql('postgres', "ALTER SYSTEM SET sync_replication_slots = on;
		ALTER SYSTEM RESET synchronized_standby_slots; SELECT pg_reload_conf()");
	$self->source_sql("ALTER SYSTEM SET synchronized_standby_slots = '$name'; SELECT pg_reload_conf()");
	$self->await_synchronized_slots($standby);
	return $standby;
}

# A copy of a slot is usable once the original has moved past where the copy began.
sub await_synchronized_slots
{
	my ($self, $standby) = @_;
	return $self->wait_until('the slots to be synchronized', sub {
		$self->source_sql('SELECT pg_current_xact_id(); SELECT pg_log_standby_snapshot()');
		$standby->safe_psql('postgres', 'SELECT count(*) FROM pg_replication_slots WHERE synced AND NOT temporary')
		  == $self->source_sql('SELECT count(*) FROM pg_replication_slots WHERE failover') });
}

sub fail_over
{
	my ($self, $standby) = @_;
	$self->source->stop('immediate');
	$standby->promote;
	$self->{ $self->has_upstream ? 'upstream' : 'node' } = $standby;
	return;
}

# Snowflake's side: see emulator/control.py, settings.py and faults.py.

sub _post
{
	my ($self, $call, %args) = @_;
	my $reply = HTTP::Tiny->new(timeout => 600, http_proxy => undef, proxy => undef)
	  ->post("$self->{control}/$call", { content => $json->encode(\%args) });
	$reply->{success} or croak "emulator $call: $reply->{content}";
	return $reply->{content};
}

sub control { my ($self, @args) = @_; return $json->decode($self->_post(@args)); }
sub settings { my ($self, %args) = @_; return $self->control('settings', %args); }
sub fault { my ($self, $kind, %args) = @_; return $self->control('fault', kind => $kind, %args); }
sub counter { my ($self, $name) = @_; return $self->control('stats')->{$name} // 0; }
sub requests { my ($self, $call) = @_; return @{ $self->control('requests', call => $call) }; }

# The errors of statements, but for the fences of rounds without a survey that turned out to need one.
sub errors_beyond_forecasts
{
	my ($self) = @_;
	return map { $_->{error} }
	  grep { $_->{error} && $_->{query_tag} !~ /:selftest$/ && ($_->{error} !~ /non-nullable/ || $_->{statement} !~ /AND 0 = \(/) }
	  $self->requests('statement');
}

# Runs Snowflake SQL, and returns the rows as psql -At would.  Without a user, it has every privilege.
sub snowflake
{
	my ($self, $statement, $user) = @_;
	my $rows = $self->control('sql', statement => $statement, user => $user);
	return join "\n", map { join '|', map { $_ // '' } @$_ } @$rows;
}

# The same as a person who has that role, and no other privilege.
sub snowflake_as
{
	my ($self, $role, $statement, $warehouse) = @_;
	return $self->snowflake("USE ROLE $role; USE WAREHOUSE " . ($warehouse // 'WH') . "; $statement", 'ADMIN');
}

# A pipe in ANALYTICS.RAW and its table: a change log, unless columns are given.
sub create_pipe
{
	my ($self, $pipe, $table, $columns) = @_;
	$columns //= 'epoch NUMBER, lsn NUMBER, seq NUMBER, xid NUMBER, committed_at TIMESTAMP_TZ,
		op VARCHAR, source VARCHAR, part NUMBER, new VARIANT, old VARIANT, unchanged ARRAY,
		omitted ARRAY, txn_end BOOLEAN, meta VARIANT';
	$self->snowflake("CREATE TABLE IF NOT EXISTS ANALYTICS.RAW.$table ($columns)");
	return if $pipe =~ /-STREAMING$/;
	return $self->snowflake(
		"CREATE PIPE IF NOT EXISTS ANALYTICS.RAW.$pipe AS COPY INTO ANALYTICS.RAW.$table
		FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE");
}

# What has landed, in landing order, as pairs of channel and line.
sub landed_lines
{
	my ($self, $pipe) = @_;
	return map { [ split /\t/, $_, 2 ] } split /\n/, $self->_post('landed', pipe => $pipe);
}

# The same, parsed, with the channel as "_channel".  Texts stay UTF-8 bytes, as psql's do.
sub landed
{
	my ($self, $pipe) = @_;
	return map { +{ %{ $json->decode($_->[1]) }, _channel => $_->[0] } } $self->landed_lines($pipe);
}

1;
