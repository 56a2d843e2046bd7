//go:build unix

package journal

import "golang.org/x/sys/unix"

func diskSpace(dir string) (free, size uint64, err error) {
	var stat unix.Statfs_t
	err = unix.Statfs(dir, &stat)
	return uint64(stat.Bavail) * uint64(stat.Bsize), uint64(stat.Blocks) * uint64(stat.Bsize), err //nolint:unconvert // the types differ by system
}
