package servicetest

import (
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const pom = `<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>com.github.binweave</groupId>
  <artifactId>test</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>%s</dependencies>
  <build><plugins><plugin><artifactId>maven-dependency-plugin</artifactId><version>3.8.1</version></plugin></plugins></build>
</project>`

// Java returns the start of a command that has some artifacts, each as GROUP:NAME:VERSION,
// on its class path. Maven fetches them on first use. It needs java and mvn on PATH.
func Java(t testing.TB, artifacts ...string) []string {
	t.Helper()
	s, dependencies := &Server{t: t}, ""
	for _, artifact := range artifacts {
		parts := strings.Split(artifact, ":")
		dependencies += fmt.Sprintf("<dependency><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version></dependency>", parts[0], parts[1], parts[2])
	}
	cache, err := os.UserCacheDir()
	s.must(err)
	dir := filepath.Join(cache, "binweave", fmt.Sprintf("jars-%x", crc32.ChecksumIEEE([]byte(dependencies))))
	if _, err := os.Stat(dir); err != nil {
		s.must(os.MkdirAll(filepath.Dir(dir), 0o750))
		s.dir, err = os.MkdirTemp(filepath.Dir(dir), "jars-new-")
		s.must(err)
		defer os.RemoveAll(s.dir)
		s.write("pom.xml", fmt.Sprintf(pom, dependencies))
		s.run("mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=lib")
		_ = os.Rename(filepath.Join(s.dir, "lib"), dir) // another test may have been first
		_, err = os.Stat(dir)
		s.must(err)
	}
	return []string{"java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", filepath.Join(dir, "*")}
}
