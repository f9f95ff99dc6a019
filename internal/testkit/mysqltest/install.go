package mysqltest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// install returns the folder of programs in a cache entry, which it fills from
// conda-forge if need be. That is empty if it must, and there is no micromamba.
func install(entry, program string, packages ...string) (bin string, err error) {
	prefix, unlock, err := lockCacheEntry(entry)
	if err != nil {
		return "", err
	}
	defer unlock()
	// An environment cannot be moved into place, so a marker tells an interrupted one.
	bin, unfinished := filepath.Join(prefix, "bin"), prefix+".unfinished"
	if exists(filepath.Join(bin, program)) && !exists(unfinished) {
		return bin, nil
	}
	micromamba, _ := exec.LookPath("micromamba")
	if micromamba == "" {
		return "", nil
	}
	if err := errors.Join(os.WriteFile(unfinished, nil, 0o600), os.RemoveAll(prefix)); err != nil {
		return "", err
	}
	// All installations share micromamba's package cache.
	_, unlockInstaller, err := lockCacheEntry("micromamba")
	if err != nil {
		return "", err
	}
	defer unlockInstaller()
	args := append([]string{"create", "-q", "-y", "-p", prefix, "-c", "conda-forge"}, packages...)
	if out, err := exec.Command(micromamba, args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("installing %s with micromamba: %w\n%s", entry, err, out)
	}
	return bin, os.Remove(unfinished)
}

// FindProgram returns the path of a program of a conda-forge package or, without micromamba, that on PATH.
func FindProgram(program, condaPackage string) (string, error) {
	if bin, err := install(condaPackage, program, condaPackage); bin != "" || err != nil {
		return filepath.Join(bin, program), err
	}
	return exec.LookPath(program)
}

// RequireProgram is FindProgram for a test, which it skips if there is none, or fails when the variable CI is set.
func RequireProgram(t testing.TB, program, condaPackage string) string {
	t.Helper()
	SkipIfShort(t)
	path, err := FindProgram(program, condaPackage)
	if errors.Is(err, exec.ErrNotFound) && os.Getenv("CI") == "" {
		t.Skipf("this needs %s; put it or micromamba on PATH", program)
	} else if err != nil {
		t.Fatal(err)
	}
	return path
}
