package server

import (
	"errors"
	"net"
	"syscall"
)

// openFileLimit returns how many descriptors the process may have.
func openFileLimit() uint64 {
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) != nil {
		return maxConnections
	}
	return files.Cur
}

// fitTo sets the limits for a process that may have so many descriptors. No job starts once nine tenths
// are in use, which leaves the rest to the live ones, and unauthenticated clients get at most half.
func (l *connLimiter) fitTo(files uint64) {
	most := int(min(files, maxConnections))
	l.size, l.crowdedAt = min(most/2, maxUntrusted), most*9/10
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
