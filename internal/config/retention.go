package config

// Retention says which closed files of the global log leave this disk.
type Retention struct{}

// Archive names the S3 store that takes closed files.
type Archive struct{}

func (l loader) retention(*Retention) decoder { return section(fields{}) }
func (l loader) archive(**Archive) decoder    { return section(fields{}) }
