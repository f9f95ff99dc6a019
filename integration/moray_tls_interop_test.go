//go:build interop

package integration

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/binweave/binweave/internal/testkit/servicetest"
)

func TestInteropMorayReachesKafkaByTLSAndSASL(t *testing.T) {
	t.Parallel()
	source, kafka := borrowServer(t), servicetest.Kafka(t)
	stranger, _ := servicetest.SelfSigned(t)
	openDiary(t, source, "shop")
	flow := func(name, sasl string) object {
		return object{"name": name, "source": mysqlAt(source.Port), "sink": object{
			"type": "kafka", "brokers": kafka.Secure, "tls": object{"ca": kafka.Certificate}, "sasl": sasl, "user": servicetest.KafkaUser, "password": servicetest.KafkaPassword,
		}}
	}
	mechanisms := []string{"plain", "scram_sha_256", "scram_sha_512"}
	flows := []object{flow("stranger", "plain").withSink("tls", object{"ca": stranger}), flow("guess", "scram_sha_256").withSink("password", "no s3cret")}
	for _, sasl := range mechanisms {
		flows = append(flows, flow(sasl, sasl))
	}
	w := runMoray(t, flows...)
	for _, sasl := range mechanisms {
		w.waitPast(sasl, executed(t, source))
		eventually(t, "the row of "+sasl, func() bool { return len(kafka.Committed(sasl+".shop.diary")) == 1 })
		wantWords(t, string(kafka.Committed(sasl + ".shop.diary")[0].Value), `"after":{"n":0}`)
	}
	w.waitForTrouble("stranger", "unknown authority")
	w.waitForTrouble("guess", "SASL_AUTHENTICATION_FAILED")
}

// guard puts TLS and an account in front of a server that is installed without them. It returns a sink.
func guard(t *testing.T, search *servicetest.SearchServer) object {
	cert, key := servicetest.SelfSigned(t)
	pair, err := tls.LoadX509KeyPair(cert, key)
	must(t, err)
	onward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: search.Addr()})
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user == "moray" && password == "s3cret" {
			onward.ServeHTTP(w, r)
		} else {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	front.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	front.StartTLS()
	t.Cleanup(front.Close)
	return object{"type": "elasticsearch", "url": front.URL, "tls": object{"ca": cert}, "user": "moray", "password": "s3cret"}
}
