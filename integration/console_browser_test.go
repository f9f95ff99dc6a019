//go:build interop

package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/seqevent"
)

// browser is a tab of headless Chromium. A script's error, or a request to another site, fails its test.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func browse(s site) *browser {
	t := s.t
	chromium, err := exec.LookPath("chromium")
	must(t, err)
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(chromium), chromedp.WindowSize(1360, 900), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE "+mysqltest.Host), chromedp.WSURLReadTimeout(mysqltest.WaitLimit))
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, _ = chromedp.NewContext(ctx)
	b := &browser{t, ctx}
	must(t, chromedp.Listen(ctx, func(event any) {
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			t.Errorf("the page throws: %v", e.ExceptionDetails)
		case *network.EventRequestWillBeSent:
			if !strings.HasPrefix(e.Request.URL, s.url+"/") {
				t.Errorf("the page loads %s", e.Request.URL)
			}
		case *page.EventJavascriptDialogOpening:
			if e.Type != page.DialogTypeConfirm {
				t.Errorf("the page has run a name as a script: %s", e.Message)
			}
			go func() {
				_, _ = chromedp.Call(ctx, page.HandleJavaScriptDialog, page.HandleJavaScriptDialogParams{Accept: true})
			}() // the test waits in vain otherwise
		}
	}))
	b.do(chromedp.Navigate(s.url))
	return b
}

func ask[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, mysqltest.WaitLimit)
	defer cancel()
	answer, err := chromedp.Run(ctx, action)
	must(b.t, err)
	return answer
}

func (b *browser) do(action chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ask(b, action)
}

// submit types into a form's fields, given with their values in turn, and presses its main button.
func (b *browser) submit(form string, fields ...string) {
	b.t.Helper()
	for i := 0; i < len(fields); i += 2 {
		field := fmt.Sprintf("%s [name=%s]", form, fields[i])
		b.do(chromedp.WaitVisible(chromedp.CSS(field)))
		ask(b, chromedp.Evaluate[string](fmt.Sprintf("document.querySelector(%q).value = %q", field, fields[i+1])))
	}
	b.do(chromedp.Click(chromedp.CSS(form + " .primary")))
}

func (b *browser) logIn(user string) *browser {
	b.t.Helper()
	b.submit("#login", "user", user, "password", consolePassword)
	b.see("#user", user)
	return b
}

func (b *browser) press(row, label string) {
	b.t.Helper()
	b.do(chromedp.Click(chromedp.Search(fmt.Sprintf(`//*[@id="parts"]//tr[td/b=%q]//button[.=%q]`, row, label))))
}

// see waits until an element's text has some words.
func (b *browser) see(selector, words string) {
	b.t.Helper()
	var text string
	if mysqltest.Poll(func() (bool, error) {
		time.Sleep(50 * time.Millisecond)
		text = ask(b, chromedp.Evaluate[string](fmt.Sprintf("document.querySelector(%q).textContent", selector)))
		return strings.Contains(text, words), nil
	}) != nil {
		b.t.Fatalf("%s has %q, want %q in it", selector, text, words)
	}
}

// picture saves one, if BINWEAVE_SCREENSHOTS names a folder, once the charts have something to show.
func (b *browser) picture(name string) {
	if dir := os.Getenv("BINWEAVE_SCREENSHOTS"); dir != "" {
		time.Sleep(7 * time.Second)
		must(b.t, os.WriteFile(filepath.Join(dir, name+".png"), ask(b, chromedp.FullScreenshot(100)), 0o600))
	}
}

func TestInteropConsoleShowsEachCondition(t *testing.T) {
	for _, channels := range []int{2, 32} {
		t.Run(fmt.Sprint(channels), func(t *testing.T) {
			t.Parallel()
			names := []string{"east", "west"}
			for len(names) < channels {
				names = append(names, fmt.Sprint("rw", len(names)+1))
			}
			s, script := newStage(t, names...), seqevent.Unit{DB: "shop", Table: "<script>"}
			var writing sync.Mutex
			write := func(do func()) { writing.Lock(); defer writing.Unlock(); do() }
			s.announce(0, 1, shopUnit, 0)
			s.announce(1, 2, seqevent.Unit{DB: "billing"}, 0)
			load := newBackground(t)
			load.repeat(20*time.Millisecond, func(dice *rand.Rand, _ int) error {
				for range 1 + channels/4 {
					write(func() { s.insert(dice.IntN(channels), seqevent.Unit{DB: "stats", Table: "visits"}) })
				}
				return nil
			})
			defer load.finish()
			cache := configureMoray(t, object{"name": "cache", "source": mysqlAt(s.port).with("user", "guest").with("password", consolePassword), "include": "none",
				"sink": object{"type": "plugin", "command": []string{"python3", "sink.py", "rows.db"}}})
			cache.writeFile("sink.py", examplePlugin(t))
			cache.start()

			b := browse(s.site)
			b.submit("#login", "user", "admin", "password", "wrong")
			b.see("#login output", "wrong")
			b.logIn("admin")
			b.see("#verdict", fmt.Sprint("All is well", channels, " channels"))
			b.see("#topology", "Moray flow")
			b.picture(fmt.Sprint("healthy-", channels))

			write(func() { s.announce(1, 4, shopUnit, 3) })
			b.see("#verdict", "west is waiting")
			b.picture(fmt.Sprint("waiting-", channels))
			write(func() { s.announce(0, 3, shopUnit, -1) })
			b.see("#timeline", "west · lock 4")
			b.see("#verdict", "All is well")

			var stray string
			write(func() {
				s.announce(1, 5, script, -1)
				s.announce(channels-2, 6, script, 5)
				stray = s.insert(1, script)
			})
			b.see("#timeline", "shop.<script>")
			b.see("#verdict", "west is halted")
			b.see("#verdict", "<script>")
			b.picture(fmt.Sprint("halted-", channels))
			b.press("west", "Accept")
			b.see("#verdict", "All is well")
			b.submit("#search", "q", stray)
			b.see("#found", "shop.<script>")
			b.press("east", "Stop")
			b.see("#verdict", "east is stopped")
			if scripts := ask(b, chromedp.Evaluate[int]("document.querySelectorAll('script').length")); scripts != 1 {
				t.Errorf("the page has %d scripts", scripts)
			}

			b.do(chromedp.Click(chromedp.CSS("#logout")))
			b.logIn("guest").see("#parts", "stopped")
			b.do(chromedp.WaitNotVisible(chromedp.CSS("#parts button")))
		})
	}
}

func TestInteropConsoleCreatesAFlow(t *testing.T) {
	t.Parallel()
	source, target, port := borrowServer(t), borrowServer(t), freePort(t)
	source.MustExec(t, "CREATE DATABASE shop", "CREATE TABLE shop.`<script>` (id INT PRIMARY KEY, v TEXT)")
	w := configureMoray(t)
	w.config["http"], w.config["users"] = port, consoleUsers
	w.start()
	b := browse(awaitSite(t, port)).logIn("admin")
	flow := fmt.Sprintf("name: dr\nsource: {type: mysql, host: %s, port: %d, user: root}\nsink: {type: mysql, host: %[1]s, port: %[3]d, user: root}\n", mysqltest.Host, source.Port, target.Port)
	b.submit("#create", "flow", flow+"snapshop: true")
	b.see("#create output", `line 4: unknown key "snapshop"`)
	b.submit("#create", "flow", flow)
	b.see("#topology", "streaming")
	w.waitFor("dr", executed(t, source))

	target.MustExec(t, "INSERT INTO shop.`<script>` VALUES (1, '<img src=x onerror=alert(1)>')")
	source.MustExec(t, "INSERT INTO shop.`<script>` VALUES (1, 'a')", "INSERT INTO shop.`<script>` VALUES (2, 'b')")
	b.see("#verdict", "dr is halted")
	b.see("#conflicts", "shop.<script>")
	b.see("#conflicts", "<img src=x onerror=alert(1)>")
	b.picture("moray")
	b.press("dr", "Skip")
	b.see("#verdict", "All is well")
	w.waitPast("dr", executed(t, source))
	wantValue(t, target, "SELECT v FROM shop.`<script>` WHERE id = 2", "b")
	b.press("dr", "Pause")
	b.see("#verdict", "dr is paused")
	b.press("dr", "Remove")
	b.see("#topology", "There is no flow")
}
