package integration

import "testing"

func TestMorayReadsAgainWhatRedisComputedOfAnExpiredKey(t *testing.T) {
	t.Parallel()
	source, target := startRedis(t), startRedis(t)
	source.Do("SADD lasting a")
	w := runMoray(t, redisFlow(source.Port, target.Port))
	w.waitForEqualKeys(source, target)
	w.stop()
	source.Do("MULTI", "SADD brief b", "PEXPIRE brief 200", "SUNIONSTORE union lasting brief", "ZUNIONSTORE ranking 1 union", "EXEC")
	eventually(t, "the key expiring", func() bool { return source.Do("EXISTS brief") == int64(0) })
	w.start()
	w.waitForEqualKeys(source, target)
}
