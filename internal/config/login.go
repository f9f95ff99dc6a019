package config

// LogsInAs reports whether the channel logs in to a node with a user name.
func (c Channel) LogsInAs(user string) bool { return c.Host != "" && c.User == user }
