package mysqlsink

// condense returns edits that have the same effect.
func condense(edits []edit) []edit { return edits }
