package runner

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"

	"jobpass/client"
	"jobpass/policy"
)

// A receiptFile is where --receipt goes. Its folder is opened before the job starts, and the file is put there by a
// rename, so no link that a job in place makes can lead the write elsewhere.
type receiptFile struct {
	dir  *os.Root
	name string
}

// openReceiptFile fails now if the receipt could not be saved later.
func openReceiptFile(path string) (*receiptFile, error) {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("--receipt: %s is not a plain file; name one", path)
	}
	dir, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return nil, fmt.Errorf("--receipt: %w; name a file in a folder that exists", err)
	}
	f := &receiptFile{dir, filepath.Base(path)}
	draft, err := f.writeDraft("")
	if err := cmp.Or(err, dir.Remove(draft)); err != nil {
		dir.Close()
		return nil, fmt.Errorf("--receipt: %w; name a file in a folder that you can write", err)
	}
	return f, nil
}

func (f *receiptFile) writeDraft(text string) (name string, err error) {
	name = ".receipt-" + rand.Text()
	return name, f.dir.WriteFile(name, []byte(text), 0o644)
}

// saveReceipt does nothing without --receipt.
func (j *job) saveReceipt(ctx context.Context) error {
	if j.receipt == nil {
		return nil
	}
	var receipt, draft string
	err := j.askAtTheEnd(ctx, func(ctx context.Context) (err error) {
		receipt, err = j.Client.Receipt(ctx, j.issued.ID, j.issued.Handle)
		return err
	})
	if err == nil {
		draft, err = j.receipt.writeDraft(receipt + "\n")
	}
	if err == nil {
		err = j.receipt.dir.Rename(draft, j.receipt.name)
	}
	if err != nil {
		return fmt.Errorf(`the receipt is not saved: %w; "jobpass audit receipt %s" prints it`, err, j.issued.ID)
	}
	return nil
}

// sayEvidence speaks only of a commit that has none. A fork's commit gets a second attempt, and the last one counts.
func (j *job) sayEvidence(record *client.Job) {
	for i, posted := range record.Evidence {
		triedAgain := i+1 < len(record.Evidence) && record.Evidence[i+1].Commit == posted.Commit
		if posted.Result != policy.Succeeded && posted.Detail != "" && !triedAgain {
			j.sayf("the jobpass check on %.12s is not posted: %s; the forge's evidence: {off: true} stops the attempt",
				posted.Commit, posted.Detail)
		}
	}
}
