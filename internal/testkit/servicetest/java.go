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
	dir := s.fetch(fmt.Sprintf("jars-%x", crc32.ChecksumIEEE([]byte(dependencies))), dependencies, "dependency:copy-dependencies", "-DoutputDirectory=lib")
	return []string{"java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", filepath.Join(dir, "*")}
}

// fetch returns a folder of the cache. On first use, that is what Maven's arguments put into lib.
func (s *Server) fetch(name, dependencies string, args ...string) string {
	cache, err := os.UserCacheDir()
	s.must(err)
	dir := filepath.Join(cache, "binweave", name)
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	s.must(os.MkdirAll(filepath.Dir(dir), 0o750))
	build := &Server{t: s.t}
	build.dir, err = os.MkdirTemp(filepath.Dir(dir), "maven-new-")
	s.must(err)
	defer os.RemoveAll(build.dir)
	build.write("pom.xml", fmt.Sprintf(pom, dependencies))
	build.run(append([]string{"mvn", "--batch-mode", "--quiet"}, args...)...)
	_ = os.Rename(filepath.Join(build.dir, "lib"), dir) // another test may have been first
	_, err = os.Stat(dir)
	s.must(err)
	return dir
}
