package broker

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"jobpass/providers/vault"
)

// minFreeSpace is the room on the state folder's disk without which a commit or a small push may fail.
const minFreeSpace = 16 << 20

var (
	errDiskFull = errors.New("the disk of the broker's state folder is full")
	errNoWrites = errors.New("the store takes no writes; the broker's log has the cause")
)

// CheckWritable returns why the broker could not record a job or judge a push now, in words for anyone.
func (b *Broker) CheckWritable(ctx context.Context) error {
	if b.diskIsFull() {
		return errDiskFull
	}
	if err := b.store.CheckWritable(ctx); err != nil {
		b.log.Failures.Error("the store takes no writes", "error", err)
		return errNoWrites
	}
	return nil
}

func (b *Broker) diskIsFull() bool {
	var disk unix.Statfs_t
	isKnown := unix.Statfs(b.stateDir, &disk) == nil && disk.Blocks > 0
	return isKnown && disk.Bavail*uint64(disk.Bsize) < b.minFreeSpace.Load()
}

// ConfigHash returns the hash of the configuration in force.
func (b *Broker) ConfigHash() string { return b.settings.Load().Hash() }

// MetricsListen returns the address of the metrics, if they have one of their own.
func (b *Broker) MetricsListen() string { return b.settings.Load().MetricsListen }

// Vault returns the client of the configuration in force, or nil.
func (b *Broker) Vault() *vault.Client { return b.settings.Load().providers.Vault }
