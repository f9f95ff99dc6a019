package servicetest

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// SearchServer is an OpenSearch or an Elasticsearch.
type SearchServer struct {
	*Server
	// Secured is set if it needs an account.
	Secured bool
}

// The accounts of a secured server. SearchUser may read, write and manage all indices, and SearchWriter may not manage them.
const (
	SearchUser     = "moray"
	SearchWriter   = "writer"
	SearchPassword = "s3cret"
	searchAdmin    = "admin"
)

const (
	quietLog     = "appender.c.type=Console\nappender.c.name=c\nrootLogger.level=warn\nrootLogger.appenderRef.c.ref=c\n"
	searchHealth = "GET /_cluster/health?wait_for_status=yellow&timeout=500ms HTTP/1.0\r\n"
)

func (s *Server) searchSettings() string {
	return fmt.Sprintf("network.host: %s\nhttp.port: %d\ntransport.port: %d\ndiscovery.type: single-node\n"+
		"path.data: %[4]s/data\npath.logs: %[4]s/logs\ncluster.routing.allocation.disk.threshold_enabled: false\n", mysqltest.Host, s.Port, s.port(), s.dir)
}

// OpenSearch starts one, with the Java of its own package.
func OpenSearch(t testing.TB) *SearchServer {
	t.Helper()
	s := newServer(t)
	prefix := filepath.Dir(filepath.Dir(mysqltest.RequireProgram(t, "opensearch", "opensearch")))
	home := filepath.Join(prefix, "libexec", "opensearch")
	s.must(os.Mkdir(filepath.Join(s.dir, "config"), 0o700))
	s.write("config/jvm.options", "-Xms512m\n-Xmx512m\n-XX:TieredStopAtLevel=1\n-XX:+UseSerialGC\n-javaagent:agent/opensearch-agent.jar\n--add-opens=java.base/java.nio=ALL-UNNAMED\n")
	s.write("config/log4j2.properties", quietLog)
	s.write("config/opensearch.yml", s.searchSettings())
	s.env = []string{"OPENSEARCH_PATH_CONF=" + filepath.Join(s.dir, "config"), "OPENSEARCH_JAVA_HOME=" + filepath.Join(prefix, "lib", "jvm"), "OPENSEARCH_TMPDIR=" + s.dir}
	s.question, s.answer = searchHealth+"\r\n", "200 OK"
	s.command = unprivileged(filepath.Join(home, "bin", "opensearch"))
	s.Start()
	return &SearchServer{Server: s}
}

// ElasticsearchVersion is that of the server.
const ElasticsearchVersion = "8.15.3"

// Elasticsearch starts the distribution that Elastic publishes for tests, which lacks most modules. It needs java and mvn on PATH.
func Elasticsearch(t testing.TB) *SearchServer {
	t.Helper()
	s := newServer(t)
	const name = "elasticsearch-" + ElasticsearchVersion
	home := filepath.Join(s.fetch(name, "", "dependency:unpack", "-DoutputDirectory=lib",
		"-Dartifact=org.elasticsearch.distribution.integ-test-zip:elasticsearch:"+ElasticsearchVersion+":zip"), name)
	java, err := exec.LookPath("java")
	s.must(err)
	java, err = filepath.EvalSymlinks(java)
	s.must(err)
	s.must(os.Mkdir(filepath.Join(s.dir, "config"), 0o700))
	s.write("config/jvm.options", "-Xms512m\n-Xmx512m\n-XX:TieredStopAtLevel=1\n-XX:+UseSerialGC\n")
	s.write("config/log4j2.properties", quietLog)
	s.write("config/roles.yml", "manager: {indices: [{names: ['*'], privileges: [read, write, manage]}]}\nwriter: {indices: [{names: ['*'], privileges: [read, write, create_index]}]}\n")
	s.write("config/users", fmt.Sprintf("%s:%s\n%s:%[2]s\n%[4]s:%[2]s\n", searchAdmin, SearchPassword, SearchUser, SearchWriter))
	s.write("config/users_roles", fmt.Sprintf("superuser:%s\nmanager:%s\nwriter:%s\n", searchAdmin, SearchUser, SearchWriter))
	s.write("config/elasticsearch.yml", s.searchSettings()+"xpack.security.enabled: true\nxpack.security.autoconfiguration.enabled: false\n")
	s.env = []string{"ES_PATH_CONF=" + filepath.Join(s.dir, "config"), "ES_JAVA_HOME=" + filepath.Dir(filepath.Dir(java)), "ES_TMPDIR=" + s.dir}
	s.question, s.answer = searchHealth+"Authorization: Basic "+base64.StdEncoding.EncodeToString([]byte(searchAdmin+":"+SearchPassword))+"\r\n\r\n", "200 OK"
	s.command = unprivileged("bash", filepath.Join(home, "bin", "elasticsearch"))
	s.Start()
	// The process is a launcher, whose server would outlive a kill.
	t.Cleanup(func() { _ = s.process.Stop(syscall.SIGTERM) })
	return &SearchServer{Server: s, Secured: true}
}

// Call returns the body of the answer, which must be a success or say that something is not there.
func (s *SearchServer) Call(method, path, body string) []byte {
	s.t.Helper()
	request, err := http.NewRequest(method, "http://"+s.Addr()+path, strings.NewReader(body))
	s.must(err)
	request.Header.Set("Content-Type", "application/json")
	if s.Secured {
		request.SetBasicAuth(searchAdmin, SearchPassword)
	}
	response, err := http.DefaultClient.Do(request)
	s.must(err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	s.must(err)
	if response.StatusCode/100 != 2 && response.StatusCode != http.StatusNotFound {
		s.t.Fatalf("%s %s: %s", method, path, answer)
	}
	return answer
}

// Documents returns up to 10,000 of an index by their ids.
func (s *SearchServer) Documents(index string) map[string]json.RawMessage {
	s.t.Helper()
	var answer struct {
		Hits struct {
			Hits []struct {
				ID     string          `json:"_id"`
				Source json.RawMessage `json:"_source"`
			}
		}
	}
	s.Call(http.MethodGet, "/_cluster/health?wait_for_status=yellow&wait_for_no_initializing_shards=true", "")
	s.Call(http.MethodPost, "/"+index+"/_refresh", "")
	s.must(json.Unmarshal(s.Call(http.MethodGet, "/"+index+"/_search?size=10000", ""), &answer))
	documents := map[string]json.RawMessage{}
	for _, hit := range answer.Hits.Hits {
		documents[hit.ID] = hit.Source
	}
	return documents
}
