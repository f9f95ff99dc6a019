package servicetest

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/mysqltest"
)

// SearchServer is an OpenSearch.
type SearchServer struct{ *Server }

// OpenSearch starts one, with the Java of its own package.
func OpenSearch(t testing.TB) *SearchServer {
	t.Helper()
	s := newServer(t)
	prefix := filepath.Dir(filepath.Dir(mysqltest.RequireProgram(t, "opensearch", "opensearch")))
	home := filepath.Join(prefix, "libexec", "opensearch")
	s.must(os.Mkdir(filepath.Join(s.dir, "config"), 0o700))
	s.write("config/jvm.options", "-Xms512m\n-Xmx512m\n-XX:TieredStopAtLevel=1\n-XX:+UseSerialGC\n-javaagent:agent/opensearch-agent.jar\n--add-opens=java.base/java.nio=ALL-UNNAMED\n")
	s.write("config/log4j2.properties", "appender.c.type=Console\nappender.c.name=c\nrootLogger.level=warn\nrootLogger.appenderRef.c.ref=c\n")
	s.write("config/opensearch.yml", fmt.Sprintf("network.host: %s\nhttp.port: %d\ntransport.port: %d\ndiscovery.type: single-node\n"+
		"path.data: %[4]s/data\npath.logs: %[4]s/logs\ncluster.routing.allocation.disk.threshold_enabled: false\n", mysqltest.Host, s.Port, s.port(), s.dir))
	s.env = []string{"OPENSEARCH_PATH_CONF=" + filepath.Join(s.dir, "config"), "OPENSEARCH_JAVA_HOME=" + filepath.Join(prefix, "lib", "jvm"), "OPENSEARCH_TMPDIR=" + s.dir}
	s.question, s.answer = "GET /_cluster/health?wait_for_status=yellow&timeout=500ms HTTP/1.0\r\n\r\n", "200 OK"
	s.command = unprivileged(filepath.Join(home, "bin", "opensearch"))
	s.Start()
	return &SearchServer{s}
}

// Call returns the body of the answer, which must be a success or say that something is not there.
func (s *SearchServer) Call(method, path, body string) []byte {
	s.t.Helper()
	request, err := http.NewRequest(method, "http://"+s.Addr()+path, strings.NewReader(body))
	s.must(err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	s.must(err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if s.must(err); response.StatusCode/100 != 2 && response.StatusCode != http.StatusNotFound {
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
