package server

import (
	"path/filepath"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/server/health"
)

// generatedCertificate is the file that the MySQL port makes for itself if the configuration names none.
const generatedCertificate = tlsDir + "/server-cert.pem"

func (c *core) newMonitor() *health.Monitor {
	in := func(name string) string { return filepath.Join(c.cfg.DataDir, name) }
	return &health.Monitor{
		Alarms: c.alarms, Dirs: []string{c.cfg.DataDir, in(binlogDir), in(indexDir), in(relayDir)}, SkippedDir: in(skippedDir), InUse: c.inUse,
	}
}

// inUse returns the channels' names and every certificate. A mirror counts those of the channels that it would take over.
func (c *core) inUse() (names []string, certificates []health.Certificate) {
	files := func(key, cert, ca string, readOnce bool) {
		if cert != "" {
			certificates = append(certificates, health.Certificate{Name: key + ".cert", Path: cert, ReadOnce: readOnce})
		}
		if ca != "" {
			certificates = append(certificates, health.Certificate{Name: key + ".ca", Path: ca, ReadOnce: readOnce, Authorities: true})
		}
	}
	cfg, own := c.cfg, c.cfg.TLS.Cert
	if own == "" {
		own = filepath.Join(cfg.DataDir, generatedCertificate)
	}
	files("tls", own, "", true)
	if cfg.HTTP != "" {
		files("http_tls", cfg.HTTPTLS.Cert, "", true)
	}
	if cfg.Mirror != nil {
		files("mirror.tls", cfg.Mirror.TLS.Cert, cfg.Mirror.TLS.CA, false)
	}
	if cfg.Etcd != nil {
		files("etcd.tls", cfg.Etcd.Cert, cfg.Etcd.CA, true)
	}
	if cfg.Archive != nil {
		files("archive", "", cfg.Archive.CA, true)
	}
	var channels []config.Channel
	if in, _ := c.activity.get(); in != nil {
		for _, ch := range in.Channels() {
			channels = append(channels, ch.cfg)
			if chain := ch.Reader.Status().Certificates; len(chain) > 0 {
				certificates = append(certificates, health.Certificate{Name: "channels." + ch.cfg.Name + ".host", Chain: chain})
			}
		}
	} else if d, err := readDefinitions(cfg, zap.NewNop()); err == nil { // the ingestion reports a damaged file
		channels = d.all()
	}
	for _, ch := range channels {
		names = append(names, ch.Name)
		files("channels."+ch.Name+".tls", ch.TLS.Cert, ch.TLS.CA, false)
	}
	return names, certificates
}
