// Package release says which binweave this is.
package release

import "runtime/debug"

// version is set by `make dist`.
var version string

// Version returns that of a release, or else what Go has recorded of the module.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
