package store

import (
	"math/rand/v2"

	"jobpass/store/backend"
)

// maxLivingOwners is how many other processes a Reap finds alive before it leaves the rest to them.
const maxLivingOwners = 8

// deadOwners returns owners of the jobs that are gone. The first call finds them all. Later ones
// ask in a random order and stop early, so that the work of each process does not grow with the crowd.
func (s *Store) deadOwners(all []backend.Live) map[string]bool {
	dead := map[string]bool{"": false, s.opts.Owner: false}
	if s.opts.Dead == nil {
		return dead
	}
	mayStopEarly, living := s.sawAllOwners.Swap(true), 0
	for _, i := range rand.Perm(len(all)) {
		owner := all[i].Owner
		if _, asked := dead[owner]; asked {
			continue
		}
		if dead[owner] = s.opts.Dead(owner); !dead[owner] {
			living++
		}
		if mayStopEarly && living == maxLivingOwners {
			break
		}
	}
	return dead
}
