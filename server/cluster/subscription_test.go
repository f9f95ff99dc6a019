package cluster

import "testing"

func TestAnAppliersErrorShowsNoPassword(t *testing.T) {
	for message, want := range map[string]string{
		"Error 1396. Query: 'CREATE USER 'a'@'%' IDENTIFIED WITH 'caching_sha2_password' AS '$A$005$\nhash''": "Error 1396. Query: 'CREATE USER 'a'@'%' IDENTIFIED WITH …",
		"Query: 'grant all on *.* to a identified by password '*AB''":                                         "Query: 'grant all on *.* to a identified by …",
		"Duplicate entry 'identified' for key 't.PRIMARY'":                                                    "Duplicate entry 'identified' for key 't.PRIMARY'",
	} {
		if got := withoutCredentials(message); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
