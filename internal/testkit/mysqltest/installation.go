package mysqltest

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
)

// The MySQL versions that tests ask for.
const (
	V57 = "5.7.20"
	V80 = "8.0.33"
	V84 = "8.4.2"
	V96 = "9.6.0"

	DefaultVersion = V84
)

// Versions lists them, oldest first.
var Versions = []string{V57, V80, V84, V96}

// ErrNoMySQL means that the version asked for is not installed and cannot be.
var ErrNoMySQL = errors.New("no MySQL to test with")

// Installation is a folder of MySQL's programs.
type Installation struct {
	Version string
	bin     string
}

// Tool returns the path of a program such as mysql or mysqlbinlog.
func (i *Installation) Tool(name string) string {
	path := filepath.Join(i.bin, name)
	if _, err := os.Stat(path); err != nil {
		return name // distributions keep the clients apart from mysqld; PATH finds them
	}
	return path
}

// Is57 reports whether the server still says master and slave.
func (i *Installation) Is57() bool { return strings.HasPrefix(i.Version, "5.") }

// Find returns MySQL of the given version; "" is [DefaultVersion].
//
// It looks in the user's cache folder, and installs there if micromamba is on
// PATH. Failing that it takes the mysqld in BINWEAVE_MYSQL_DIR or on PATH, if
// that is of the same release series, or of any from 8.0 on when version is "".
func Find(version string) (*Installation, error) {
	want := cmp.Or(version, DefaultVersion)
	inst, err := findCached(want)
	if inst != nil || err != nil {
		return inst, err
	}
	if inst, err = findSystem(); err != nil {
		return nil, err
	}
	if inst != nil && (series(inst.Version) == series(want) || version == "" && !inst.Is57()) {
		return inst, nil
	}
	return nil, fmt.Errorf("%w: this needs MySQL %s; put micromamba on PATH and it is installed for you, "+
		"or install it yourself and put mysqld on PATH or its folder in BINWEAVE_MYSQL_DIR", ErrNoMySQL, series(want))
}

func series(version string) string { return version[:max(0, strings.LastIndex(version, "."))] }

// findCached returns nil if the version is not cached and there is no micromamba.
func findCached(version string) (*Installation, error) {
	inst, packages := &Installation{Version: version}, []string{"mysql-server=" + version, "mysql-client=" + version}
	if inst.Is57() {
		packages = []string{"mysql=" + version}
	}
	var err error
	if inst.bin, err = install("mysql-"+version, "mysqld", packages...); inst.bin == "" || err != nil {
		return nil, err
	}
	return inst, nil
}

var versionLine = regexp.MustCompile(`Ver (\d+\.\d+\.\d+)`)

// findSystem returns nil if the machine has no MySQL of its own.
func findSystem() (*Installation, error) {
	mysqld, _ := exec.LookPath("mysqld")
	if dir := os.Getenv("BINWEAVE_MYSQL_DIR"); dir != "" {
		if mysqld = filepath.Join(dir, "bin", "mysqld"); !exists(mysqld) {
			mysqld = filepath.Join(dir, "mysqld")
		}
	}
	if mysqld == "" {
		return nil, nil
	}
	out, err := exec.Command(mysqld, "--no-defaults", "--version").Output()
	if err != nil {
		return nil, fmt.Errorf("running %s: %w; set BINWEAVE_MYSQL_DIR to the folder that holds mysqld", mysqld, err)
	}
	match := versionLine.FindSubmatch(out)
	if match == nil || strings.Contains(string(out), "MariaDB") {
		return nil, nil
	}
	return &Installation{Version: string(match[1]), bin: filepath.Dir(mysqld)}, nil
}

// accounts runs at initialisation, when nothing is logged.
const accounts = `CREATE USER root@'%';
GRANT ALL ON *.* TO root@'%' WITH GRANT OPTION;
CREATE USER ` + ReplUser + `@'%' IDENTIFIED BY '` + ReplPassword + `';
GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO ` + ReplUser + `@'%';
GRANT SELECT ON binweave.* TO ` + ReplUser + `@'%';
`

// baseFlags are those that initialisation and every later start must agree on.
func (i *Installation) baseFlags(dataDir string) []string {
	flags := []string{
		"--no-defaults",
		"--datadir=" + dataDir,
		"--innodb-buffer-pool-size=64M",
		"--innodb-log-buffer-size=8M",
		"--innodb-doublewrite=OFF",
		"--innodb-use-native-aio=OFF", // the kernel has few AIO contexts to share out
	}
	if i.Is57() {
		flags = append(flags, "--innodb-log-file-size=16M")
	} else {
		flags = append(flags, "--loose-innodb-redo-log-capacity=32M")
	}
	if os.Geteuid() == 0 {
		flags = append(flags, "--user=root")
	}
	return flags
}

// template returns an initialised data directory to copy, making it on first use.
func (i *Installation) template() (string, error) {
	recipe := sha256.Sum256(fmt.Append(nil, i.bin, accounts, i.baseFlags("")))
	dir, unlock, err := lockCacheEntry(fmt.Sprintf("template-%s-%x", i.Version, recipe[:4]))
	if err != nil {
		return "", err
	}
	defer unlock()
	if exists(dir) {
		return dir, nil
	}
	work, err := os.MkdirTemp(filepath.Dir(dir), "initialising-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)
	data, script := filepath.Join(work, "data"), filepath.Join(work, "accounts.sql")
	if err := os.WriteFile(script, []byte(accounts), 0o600); err != nil {
		return "", err
	}
	args := append(i.baseFlags(data), "--initialize-insecure", "--init-file="+script, "--tmpdir="+work)
	if out, err := exec.Command(i.Tool("mysqld"), args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("initialising MySQL %s: %w\n%s", i.Version, err, out)
	}
	if err := os.Remove(filepath.Join(data, "auto.cnf")); err != nil { // each copy draws its own UUID
		return "", err
	}
	return dir, os.Rename(data, dir)
}

// lockCacheEntry returns the path of name in the cache, which other goroutines
// and processes leave alone until unlock is called.
func lockCacheEntry(name string) (path string, unlock func(), err error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", nil, err
	}
	cache = filepath.Join(cache, "binweave")
	lock, err := lockFile(filepath.Join(cache, "locks", name), syscall.LOCK_EX)
	if err != nil {
		return "", nil, err
	}
	return filepath.Join(cache, name), func() { _ = lock.Close() }, nil
}

// lockFile takes a flock, which lasts until the file is closed or the process ends.
func lockFile(path string, how int) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), how); err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("locking %s: %w", path, err)
	}
	return f, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
