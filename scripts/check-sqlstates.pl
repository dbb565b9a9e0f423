# Names each error or warning, in the given C and SQL files, that has no SQLSTATE.
# elog() is left alone: it is for what cannot happen.
use strict;
use warnings;

my $c_call = qr/\b(?:ereport|raise_with_fate)(\((?:[^()"]++|"(?:[^"\\]|\\.)*+"|(?-1))*+\))/;
my $c_is_fine = qr/\berrcode|^\w+\(\s*(?:DEBUG\d|LOG|NOTICE|FATE_RESTART),/;
my $sql_raise = qr/\bRAISE\s(?:[^;']++|'[^']*+')*+;/;
my $sql_is_fine = qr/\bERRCODE\b|^RAISE\s+(?:NOTICE|SQLSTATE|(?:WARNING\s+)?[a-z_]+(?:\s+USING|;))/;
my $status = 0;

local $/ = undef;
while (my $text = <>)
{
	my ($report, $is_fine) = $ARGV =~ /\.sql$/ ? ($sql_raise, $sql_is_fine) : ($c_call, $c_is_fine);
	while ($text =~ /($report)/g)
	{
		my ($found, $before) = ($1, substr $text, 0, $-[0]);
		next if $found =~ $is_fine;
		printf "%s:%d: no SQLSTATE\n", $ARGV, 1 + $before =~ tr/\n//;
		$status = 1;
	}
}
exit $status;
