# Azurite and fake-gcs-server on loopback, each with the bucket "changes", and what a pipeline must
# do with any store.  The servers end with the test.
package Clouds;

use strict;
use warnings;

use Carp;
use Digest::SHA qw(hmac_sha256);
use HTTP::Tiny;
use MIME::Base64;
use POSIX qw(strftime);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

my @servers;
my $azure_key = 'the key of the account "myaccount"';
my $http = HTTP::Tiny->new(timeout => 20, http_proxy => undef, proxy => undef);

# The program that a variable names, or else that of this name on the PATH.
sub program
{
	my ($variable, $name) = @_;
	return $ENV{$variable} || (grep { -x } map { "$_/$name" } split /:/, $ENV{PATH})[0];
}

# Runs the command, which ends with the option for its port, and returns the server's URL.
sub _start
{
	my (@command) = @_;
	my $directory = PostgreSQL::Test::Utils::tempdir();
	my $port = PostgreSQL::Test::Cluster::get_free_port();
	my $pid = fork // croak "fork: $!";
	if ($pid == 0)
	{
		chdir $directory;
		open STDOUT, '>', 'log' or croak $!;
		open STDERR, '>&', \*STDOUT or croak $!;
		exec @command, $port;
	}
	push @servers, $pid;
	return "http://127.0.0.1:$port";
}

sub _sas
{
	my ($signed, %fields) = @_;
	$fields{sig} = encode_base64(hmac_sha256($signed, $azure_key), '');
	return join '&', map { "$_=" . $fields{$_} =~ s{([+/=:])}{sprintf '%%%02X', ord $1}ger } sort keys %fields;
}

# A SAS token for the container, with these permissions, for so many seconds.
sub sas_token
{
	my ($permissions, $seconds) = @_;
	my $expiry = strftime('%Y-%m-%dT%H:%M:%SZ', gmtime time + $seconds);
	return _sas(join("\n", $permissions, '', $expiry, '/blob/myaccount/changes', ('') x 3, '2022-11-02', 'c', ('') x 7),
		sp => $permissions, se => $expiry, sv => '2022-11-02', sr => 'c');
}

# Both of these make the store the emulator's.
sub start_azurite
{
	my ($t) = @_;
	local $ENV{AZURITE_ACCOUNTS} = 'myaccount:' . encode_base64($azure_key, '');
	my $url = _start(program('AZURITE', 'azurite-blob'), qw(--silent --disableTelemetry --inMemoryPersistence --blobHost 127.0.0.1 --blobPort));
	my $expiry = strftime('%Y-%m-%dT%H:%M:%SZ', gmtime time + 3600);
	my $sas = _sas(join("\n", qw(myaccount cw b c), '', $expiry, '', '', '2022-11-02', '', ''),
		sp => 'cw', ss => 'b', srt => 'c', se => $expiry, sv => '2022-11-02');

	$t->wait_until('Azurite', sub {
		$http->put("$url/myaccount/changes?restype=container&$sas")->{success} });
	return $t->settings(object_store => $url, listing_page => 2, store_query => sas_token('rl', 7200));
}

sub start_fake_gcs_server
{
	my ($t) = @_;
	my $url = _start(program('FAKE_GCS_SERVER', 'fake-gcs-server'), qw(-backend memory -scheme http -public-host localhost -host 127.0.0.1 -port));

	$t->wait_until('fake-gcs-server', sub {
		$http->post("$url/storage/v1/b", { content => '{"name": "changes"}', headers => { 'content-type' => 'application/json' } })->{success} });
	return $t->settings(object_store => $url, listing_page => 2);
}

sub write_secret
{
	my ($file, $text) = @_;
	append_to_file("$file.new", $text);
	chmod 0600, "$file.new";
	return rename "$file.new", $file;
}

sub insert
{
	my ($t, $count) = @_;
	return $t->sql("INSERT INTO events SELECT FROM generate_series(1, $count)");
}

# Defines a pipeline of the table "events", and runs the output of sfpipe_ddl, which it returns.
sub create_pipeline
{
	my ($t, $name, $url, %options) = @_;
	$t->sql("SET client_min_messages = warning; CREATE SEQUENCE IF NOT EXISTS salt;
		CREATE TABLE IF NOT EXISTS events (id serial PRIMARY KEY, body text DEFAULT md5(nextval('salt')::text));
		SELECT sfpipe_alter_connection('default', role => 'LOADER')");
	$t->define_pipeline($name, 'events', transport => 'files', stage_url => $url, batch_rows => 200,
		flush_interval => '50ms', commit_poll_interval => '100ms', %options);
	my $ddl = $t->sql("SELECT sfpipe_ddl('$name')");
	$t->snowflake($ddl =~ s/<(integration|NOTIFICATIONS)>/$1/gr);
	return $ddl;
}

sub check_bucket
{
	my ($t, $name) = @_;
	return $t->sql("SELECT ok, detail, hint FROM sfpipe_check('$name') WHERE item = 'bucket'");
}

sub landed_once
{
	my ($t, $name, $what) = @_;
	$t->catch_up($name);
	return is(
		$t->snowflake("SELECT COUNT(*) - COUNT(DISTINCT epoch || '-' || lsn || '-' || seq),
			COUNT_IF(op IN ('I', 'R')), COUNT(DISTINCT new:id::NUMBER) FROM ANALYTICS.RAW.${name}_LOG"),
		$t->sql('SELECT 0, count(*), count(*) FROM events'), "$what: each row once");
}

sub _kill_worker
{
	my ($t, $name) = @_;
	my $pid = $t->worker($name);
	kill 'KILL', $pid;
	return $t->wait_until('another worker', sub { ($t->status($name, 'pid') || $pid) != $pid });
}

# Leaves several files in the bucket that the pipeline has not seen load, and restarts it.
sub finds_its_files
{
	my ($t, $name) = @_;
	my $pause = "ALTER PIPE ANALYTICS.RAW.$name SET PIPE_EXECUTION_PAUSED =";
	my $sent = $t->status($name, 'rows_sent');

	$t->snowflake("$pause TRUE");
	insert($t, 1200);
	$t->wait_for_status($name, "rows_sent >= $sent + 1200");
	$t->stop_pipeline($name);
	$t->snowflake("$pause FALSE");
	$t->sql("SELECT sfpipe_start('$name')");
	return landed_once($t, $name, "$name finds the files that it wrote before a stop");
}

sub survives_faults
{
	my ($t, $name, $kills) = @_;
	my $reopens = $t->status($name, 'reopens');

	$t->fault($_, on => 'bucket_put', code => 'ServerBusy') for qw(error lose_request lose_reply error_after);
	insert($t, 3);
	landed_once($t, $name, "an upload of $name that fails in four ways");
	is($t->status($name, 'reopens'), $reopens, "$name knows its own upload when the name is taken");

	for my $call (qw(insert_files insert_report bucket_put bucket_head bucket_get))
	{
		$t->fault($_, on => $call, count => -1, probability => 0.03) for qw(error lose_reply lose_request error_after);
		$t->fault('delay', on => $call, count => -1, probability => 0.02, seconds => 0.3);
		$t->fault('garbage', on => $call, count => -1, probability => 0.05) unless $call =~ /bucket_(head|put)/;
	}
	for my $round (1 .. $kills)
	{
		my $loaded = $t->counter('files_loaded');
		$t->sql("SELECT sfpipe_set('$name', 'batch_rows', '" . (60 + 37 * ($round % 10)) . "')");
		insert($t, 2000);
		$t->wait_until('a load', sub { $t->counter('files_loaded') > $loaded });
		_kill_worker($t, $name);
	}
	$t->control('clear_faults');
	landed_once($t, $name, "$name after $kills kills amid faults");

	$t->settings(stage_unreadable => \1);
	insert($t, 3);
	$t->wait_for_state($name, 'failed');
	$t->settings(stage_unreadable => \0);
	$t->sql("SELECT sfpipe_refresh('$name')");
	return landed_once($t, $name, "$name after the copy of a failed file");
}

# With credentials in "file" that do not work, the pipeline waits, for longer than it would with a wrong key.
sub awaits_file
{
	my ($t, $name, $file, $pattern, $what) = @_;
	my $retries = $t->status($name, 'retries');

	insert($t, 3);
	$t->wait_for_status($name, "retries > $retries + 3 OR state = 'failed'");
	return like($t->status($name, 'state, last_error'), qr/^retrying\|.*credentials file "\Q$file\E".*$pattern/, $what);
}

END
{
	local $? = $?;
	kill 'KILL', @servers;
	waitpid $_, 0 for @servers;
}

1;
