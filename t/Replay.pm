# A reader of the change log, written from the documentation alone: it replays
# landed rows into tables, and compares those with the source.
package Replay;

use strict;
use warnings;

use JSON::XS;
use List::Util qw(max maxstr);

my $json = JSON::XS->new->latin1->canonical->allow_nonref;

sub opens_copy { my ($row) = @_; return $row->{op} =~ /[ST]/ && $row->{meta} && ($row->{meta}{copy} || $row->{meta}{reconcile}); }
sub table_commit { return join ' ', @{ $_[0] }{qw(epoch lsn source)}; }
sub position { return sprintf '%08X-%016X-%016X', @{ $_[0] }{qw(epoch lsn seq)}; }

# Takes the rows in landing order.  "lenient" names the tables in which a change
# may meet a row that is missing or already there, as with a row filter or a repair.
# In those of "late_keys" it may if a copy follows, as when an upstream's key went unnoticed.
sub new
{
	my ($class, $rows, %args) = @_;
	my $self = bless { tables => {}, ids => {}, faults => [], lenient => $args{lenient} // qr/^$/ },
	  $class;
	my (%last, %seen, %last_copy);

	$self->{last_copy} = \%last_copy;
	for my $row (@$rows)
	{
		my $at = $row->{_at} = position($row);
		$self->fault($row, 'landed twice') if $seen{$at}++;
		$self->fault($row, 'is out of order') if $at lt($last{ $row->{_channel} } // '');
		$last{ $row->{_channel} } = $at;
		$self->{copied_at}{ table_commit($row) } = 1 if opens_copy($row);
		$last_copy{ $row->{source} } = maxstr($at, $last_copy{ $row->{source} } // '')
		  if $args{late_keys} && opens_copy($row) && $row->{source} =~ $args{late_keys};
	}
	$self->check_watermarks($rows);
	mark_gaps($rows);
	$self->apply($_) for sort { $a->{_at} cmp $b->{_at} } grep { $_->{op} !~ /^[WHE]$/ } @$rows;
	return $self;
}

sub fault
{
	my ($self, $row, $what) = @_;
	return if $row->{_may_follow_gap};
	push @{ $self->{faults} }, substr($json->encode($row) =~ s/([^"]{40})[^"]+/$1/gr, 0, 600) . " $what";
	return;
}

# Nothing at or below a W row's position may land after it.
sub check_watermarks
{
	my ($self, $rows) = @_;
	my $mark = '';
	for my $row (@$rows)
	{
		$self->fault($row, "landed after the watermark $mark") if $row->{_at} le $mark;
		$mark = position($row->{meta}) if $row->{op} eq 'W' && position($row->{meta}) gt $mark;
	}
	return;
}

# With several channels, an epoch that has ended can lack rows after its last W row.
sub mark_gaps
{
	my ($rows) = @_;
	my $last_epoch = max(map { $_->{epoch} } @$rows);
	my (%complete, %channels);

	for my $row (@$rows)
	{
		$channels{ $row->{epoch} }{ $row->{_channel} } = 1;
		$complete{ $row->{epoch} } = maxstr(position($row->{meta}), $complete{ $row->{epoch} } // '') if $row->{op} eq 'W';
	}
	$_->{_may_follow_gap} = 1
	  for grep { $_->{epoch} < $last_epoch && keys %{ $channels{ $_->{epoch} } } > 1 && $_->{_at} gt($complete{ $_->{epoch} } // '') } @$rows;
	return;
}

# A stored row maps column numbers to values, and "part" to its partition.
sub identity
{
	my ($table, $row) = @_;
	my @columns = @{ $table->{key} } ? @{ $table->{key} } : map { $_->{n} } @{ $table->{columns} };
	return $json->encode([ $row->{part}, map { text($row->{$_}) } @columns ]);
}

sub text { return ref $_[0] ? $json->encode($_[0]) : defined $_[0] ? "$_[0]" : undef; }

sub numbered
{
	my ($self, $table, $row, $image) = @_;
	my %number = map { $_->{name} => $_->{n} } @{ $table->{columns} };
	$self->fault($row, "has an unknown column $_") for grep { !$number{$_} } keys %$image;
	return { part => $row->{part}, map { $number{$_} => $image->{$_} } grep { $number{$_} } keys %$image };
}

# In a new epoch, only the names of tables and columns are the same.
sub former_rows
{
	my ($self, $row) = @_;
	if ($row->{epoch} != ($self->{epoch} //= $row->{epoch}))
	{
		for my $name (keys %{ $self->{ids} })
		{
			my $table = $self->{tables}{ $self->{ids}{$name} };
			$self->{former}{$name} = $table if $table && $table->{source} eq $name;
		}
		%{ $self->{$_} } = () for qw(tables ids);
		$self->{epoch} = $row->{epoch};
	}
	my $former = delete $self->{former}{ $row->{source} } or return {};
	my %was = map { $_->{name} => $_->{n} } @{ $former->{columns} };
	my @columns = grep { $was{ $_->{name} } } @{ $row->{meta}{columns} };
	my $renumber = sub { my ($old) = @_; return { part => $old->{part}, map { $_->{n} => $old->{ $was{ $_->{name} } } } @columns } };
	return { all => [ map { $renumber->($_) } map {@$_} values %{ $former->{rows} } ] };
}

sub reshape
{
	my ($self, $row) = @_;
	my $meta = $row->{meta};
	my $former = $self->former_rows($row);
	my $table = $self->{tables}{ $meta->{table_id} } //= { rows => $former };

	return if $meta->{failed} || $meta->{removed};
	if ($meta->{dropped})
	{
		delete $self->{tables}{ $meta->{table_id} };
		return;
	}
	$self->{ids}{ $row->{source} } = $meta->{table_id};
	$table->{source} = $row->{source};
	$table->{copying} = 1 if $meta->{reconcile};
	$table->{columns} = $meta->{columns};
	$table->{key} = [ map { $_->{n} } grep { $_->{key} } @{ $meta->{columns} } ];

	my @rows = map { @$_ } values %{ $table->{rows} };
	for my $column (grep { exists $_->{fill} } @{ $meta->{columns} })
	{
		$_->{ $column->{n} } = $column->{fill} for @rows;
	}
	$table->{rows} = {};
	push @{ $table->{rows}{ identity($table, $_) } }, $_ for @rows;
	return;
}

sub forget
{
	my ($table, $row) = @_;
	$table->{copying} = 1 if $row->{meta} && $row->{meta}{copy};
	while (my ($identity, $rows) = each %{ $table->{rows} })
	{
		delete $table->{rows}{$identity} if !$row->{part} || !@$rows || $rows->[0]{part} == $row->{part};
	}
	return;
}

sub split_row { return join '-', @{ $_[0] }{qw(epoch lsn)}, $_[0]{meta}{first_piece}; }

sub put_together
{
	my ($self, $row) = @_;
	my $pieces = delete $self->{pieces}{ split_row($row) } // [];
	return { %$row, ($row->{op} eq 'D' ? 'old' : 'new') => $json->decode(join '', @$pieces) }
	  if @$pieces == $row->{meta}{pieces};
	$self->fault($row, 'lacks pieces');
	return $row;
}

sub apply
{
	my ($self, $row) = @_;
	my $op = $row->{op};
	return $self->reshape($row) if $op eq 'S';

	my $table = $self->{tables}{ $self->{ids}{ $row->{source} } // '' }
	  or return $self->fault($row, 'comes before its S row');
	return forget($table, $row) if $op eq 'T';
	return $table->{copying} = 0 if $op eq 'C';
	return push @{ $self->{pieces}{ split_row($row) } }, $row->{meta}{text} if $op eq 'P';
	$row = $self->put_together($row) if $row->{meta};

	my $strict = !$table->{copying} && !$self->{copied_at}{ table_commit($row) } && $row->{source} !~ $self->{lenient}
	  && $row->{_at} gt($self->{last_copy}{ $row->{source} } // '');
	my $new = $row->{new} && $self->numbered($table, $row, $row->{new});
	if ($op eq 'U' || $op eq 'D')
	{
		my $old = $row->{old} ? $self->numbered($table, $row, $row->{old}) : $new;
		my $was = pop @{ $table->{rows}{ identity($table, $old) } //= [] };
		$self->fault($row, 'changes a row that is not there') if $strict && !$was;

		my %unchanged = map { $_ => 1 } @{ $row->{unchanged} // [] };
		$new->{ $_->{n} } = $was->{ $_->{n} } for grep { $unchanged{ $_->{name} } } @{ $table->{columns} };
	}
	return if !$new;

	my $twins = $table->{rows}{ identity($table, $new) } //= [];
	if (@{ $table->{key} } && @$twins)
	{
		$self->fault($row, 'repeats a key') if $strict;
		@$twins = ();
	}
	push @$twins, $new;
	return;
}

sub canonical
{
	my ($values) = @_;
	return $json->encode({ map { $_ => text($values->{$_}) } grep { defined $values->{$_} } keys %$values });
}

# What is wrong with the log, and how each of these tables differs from the source.
# A table is its name, or a pair of that and a query for its rows as JSON.
sub differences
{
	my ($self, $t, @tables) = @_;
	my @differences = @{ $self->{faults} };

	for my $spec (@tables)
	{
		my ($name, $query) = ref $spec ? @$spec : ($spec, "SELECT to_json(t) FROM $spec t");
		my $table = $self->{tables}{ $t->source_sql('SELECT ' . PipeTest::literal($name) . '::regclass::oid') };
		my %count;

		push @differences, "$name is unknown, or still being copied" if !$table || $table->{copying};
		$count{ canonical($json->decode($_)) }++ for split /\n/, $t->source_sql($query);
		for my $row (map { @$_ } values %{ $table->{rows} // {} })
		{
			$count{ canonical({ map { $_->{name} => $row->{ $_->{n} } } @{ $table->{columns} } }) }--;
		}
		push @differences,
		  map { "$name " . ($count{$_} > 0 ? 'lacks ' : 'has extra ') . s/([^"]{40})[^"]+/$1/gr }
		  grep { $count{$_} } sort keys %count;
	}
	return join "\n", grep { defined } @differences[ 0 .. 9 ];
}

# Waits for the pipeline, and returns the differences: empty if all is well.
sub compare
{
	my ($t, $pipeline, @tables) = @_;
	$t->catch_up($pipeline);
	return Replay->new([ $t->landed($pipeline) ], %$t{qw(lenient late_keys)})->differences($t, @tables);
}

1;
