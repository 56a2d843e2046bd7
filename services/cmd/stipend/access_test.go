package main

import (
	"strings"
	"testing"
)

// Revoking the key stands for a token that expires, without the wait.
func TestAJobOutlastsTheKeyThatOpenedIt(t *testing.T) {
	s, agent := execShell(t)
	s.environ = []string{"STIPEND_KEY=" + strings.TrimSpace(s.do("keys create --principal ci", 0))}
	admin := &shell{T: t, ctx: s.ctx, home: s.home}
	id := strings.Fields(strings.Split(admin.do("keys list", 0), "\n")[1])[0]
	script := binary + " keys revoke " + id + " &&" + strings.TrimPrefix(agent, " --") + "3 0"
	s.run([]string{"exec", "--budget", "0.25", "sh", "-c", script}, 3, "200 200 402", "spent 0.2")
}
