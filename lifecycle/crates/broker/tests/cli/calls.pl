# Makes the file operations on standard input, one a line, and prints each one's error. Then prints the tree.
use strict;
use Fcntl;
use Socket;

my %number = map { split /=/ } @ARGV;
my ($here, @open) = (-100);

sub call { my ($name, @arguments) = @_; syscall($number{$name}, @arguments) >= 0 }
sub write_to { my ($path, $flags, $text) = @_; my $file; sysopen($file, $path, $flags | O_NONBLOCK, 0666) && syswrite($file, $text) }
sub with_file { my ($path, $act) = @_; my $file; sysopen($file, $path, O_RDONLY | O_NONBLOCK) && $act->($file) }

my %operations = (
    write => sub { write_to($_[0], O_WRONLY | O_CREAT | O_TRUNC, $_[2]) },
    append => sub { write_to($_[0], O_WRONLY | O_APPEND, $_[2]) },
    create => sub { write_to($_[0], O_WRONLY | O_CREAT | O_EXCL, $_[2]) },
    nofollow => sub { write_to($_[0], O_WRONLY | O_CREAT | O_NOFOLLOW, $_[2]) },
    keep => sub { -f $_[0] && sysopen($open[0], $_[0], O_RDWR) },
    kept => sub { $open[0] && defined fileno $open[0] && syswrite($open[0], $_[2]) },
    reopen => sub { with_file($_[0], sub { write_to("/proc/self/fd/" . fileno $_[0], O_WRONLY | O_TRUNC, "again") }) },
    openat2 => sub {
        my $how = pack "QQQ", O_WRONLY | O_CREAT | O_NONBLOCK, 0640, (0, 4, 8)[$_[2] % 3];
        call("openat2", $here, $_[0], $how, 24);
    },
    tmpfile => sub {
        my $file;
        sysopen($file, ".", $number{O_TMPFILE} | O_WRONLY, 0644) && syswrite($file, $_[2])
            && call("linkat", $here, "/proc/self/fd/" . fileno $file, $here, $_[0], 0x400);
    },
    mkdir => sub { mkdir $_[0] },
    mkdirat => sub { my $name = $_[2]; with_file($_[0], sub { call("mkdirat", fileno $_[0], "d" . $name % 2, 0750) }) },
    rmdir => sub { rmdir $_[0] },
    unlink => sub { call("unlinkat", $here, $_[0], 0) },
    rename => sub { rename $_[0], $_[1] },
    noreplace => sub { call("renameat2", $here, $_[0], $here, $_[1], 1) },
    exchange => sub { call("renameat2", $here, $_[0], $here, $_[1], 2) },
    link => sub { link $_[0], $_[1] },
    symlink => sub { symlink $_[1] =~ s{.*\.\./}{}r, $_[0] },
    mkfifo => sub { call("mknodat", $here, $_[0], 0010644, 0) },
    bind => sub { my $socket; socket($socket, AF_UNIX, SOCK_STREAM, 0) && bind($socket, pack_sockaddr_un($_[0])) },
    truncate => sub { truncate $_[0], $_[2] % 5 },
    chmod => sub { chmod((-d $_[0] ? (0755, 0700, 0555) : (0755, 0400, 0200))[$_[2] % 3], $_[0]) },
    fchmod => sub { with_file($_[0], sub { chmod 0750, $_[0] }) },
    chown => sub { chown -1, 0 + $(, $_[0] },
    utime => sub { utime 1, 1000 + $_[2], $_[0] },
    setxattr => sub { call("setxattr", $_[0], my $name = "user.a", my $value = "v$_[2]", 2, 0) },
    access => sub { call("faccessat", $here, $_[0], 2) },
    umask => sub { umask((022, 077, 002)[$_[2] % 3]); 1 },
);

$SIG{PIPE} = "IGNORE";
while (my $line = <STDIN>) {
    my ($name, @arguments) = split " ", $line;
    $! = 0;
    my $outcome = $operations{$name}->(@arguments) ? "ok" : "$!";
    # Such a rename can be wrong in several ways at once, and kernels differ in which they report.
    $outcome = "fails" if $outcome ne "ok" && $line =~ m{^(rename|noreplace|exchange) .*/\.? };
    print "$outcome: $line";
}

sub describe {
    my ($path) = @_;
    my ($mode, $links, $size, $time) = (lstat $path)[2, 3, 7, 9];
    my ($is_folder, $is_file, $file) = (-d _, -f _);
    my $content = $is_file && open($file, "<", $path) ? join("", <$file>) : readlink $path;
    printf "%s %o %s %s\n", $path, $mode, $is_file ? "$links $size " . ($time < 1e6 && $time) : "", $content // "";
    if ($is_folder && opendir my $folder, $path) { describe("$path/$_") for sort grep !/^\.\.?$/, readdir $folder }
}
describe($_) for sort glob "*";
