package integration

import (
	"math/rand/v2"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/testkit/servicetest"
)

func TestMorayWritesLittleToEtcd(t *testing.T) {
	t.Parallel()
	source, target, store := startRedis(t), startRedis(t), servicetest.Etcd(t)
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{store.Addr()}, Logger: zap.NewNop()})
	must(t, err)
	defer client.Close()
	revision := func() int64 {
		got, err := client.Get(t.Context(), "any")
		must(t, err)
		return got.Header.Revision
	}
	w := configureMoray(t, redisFlow(source.Port, target.Port))
	w.config["store"] = ensembleAt("etcd", store.Port)
	w.start()
	load := newBackground(t)
	load.repeat(10*time.Millisecond, func(*rand.Rand, int) error { return source.Client.Incr(t.Context(), "n").Err() })
	w.waitForFlow("cache", "streaming", func(f flowStatus) bool { return f.State == "streaming" && f.Position != "" })

	// The status may be written five times at once. After that, it and the checkpoint are each written every ten seconds.
	began, before := time.Now(), revision()
	time.Sleep(6 * time.Second)
	if writes, most := revision()-before, 5+2*int64(1+time.Since(began)/(10*time.Second)); writes > most {
		t.Errorf("a busy flow has written %d times, want %d at most", writes, most)
	}
	load.finish()

	// A crash loses the checkpoints that were held back, and no command runs twice for that.
	w.kill()
	w.start()
	source.Do("INCR n")
	w.waitForEqualKeys(source, target)
	if copies := source.Info("sync_full"); copies != "1" {
		t.Errorf("the source has given %s full copies", copies)
	}
}
