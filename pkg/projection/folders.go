package projection

import (
	"database/sql"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// Folders share one consumer and one store, so that each commit is decoded once for all of them. None may set [Changes.Send].
type Folders []Folder

// Fold implements [Folder].
func (folders Folders) Fold(sequence uint64, events []*pb.Event) error {
	for _, folder := range folders {
		if err := folder.Fold(sequence, events); err != nil {
			return err
		}
	}
	return nil
}

// Drain implements [Folder].
func (folders Folders) Drain() (_ Changes, err error) {
	all := make([]Changes, len(folders))
	for i, folder := range folders {
		if all[i], err = folder.Drain(); err != nil {
			return Changes{}, err
		}
	}
	return Changes{
		Write: func(tx *sql.Tx) error {
			for _, changes := range all {
				if err := changes.Write(tx); err != nil {
					return err
				}
			}
			return nil
		},
		Stored: func() {
			for _, changes := range all {
				if changes.Stored != nil {
					changes.Stored()
				}
			}
		},
	}, nil
}
