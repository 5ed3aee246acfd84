package server

import (
	"errors"
	"net"
	"syscall"
)

// crowdedAt returns the number of connections past which no job starts, which leaves the
// last tenth to the live ones. The process's limit on open files may be the lower one.
func crowdedAt() int {
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) != nil {
		files.Cur = maxConnections
	}
	return int(min(files.Cur, maxConnections) * 9 / 10)
}

// A watchedListener tells when a connection, which may bring a heartbeat, finds no descriptor.
// Tunnels and their upstreams take descriptors too, so that can happen below crowdedAt.
type watchedListener struct {
	net.Listener
	noteOverload func(cause string)
}

func (l watchedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		l.noteOverload("the server has too many open files; raise its limit")
	}
	return conn, err
}
