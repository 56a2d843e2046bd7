// Command reference reads a buf image, and writes the API reference and the list of services that the
// Python and TypeScript packages are generated for. It runs in the repository's root.
//
// A service is public unless its comment says that it is "not served to users".
package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

const (
	protoPackage = "stipend.v1"
	internalMark = "not served to users"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "reference:", err)
		os.Exit(1)
	}
}

func run() error {
	image, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	services, err := publicServices(image)
	if err != nil {
		return err
	}
	var list strings.Builder
	for _, service := range services {
		fmt.Fprintln(&list, service.FullName())
	}
	return errors.Join(
		os.WriteFile("docs/reference.md", []byte(page(services)), 0o600),
		os.WriteFile("proto/clients/services.txt", []byte(list.String()), 0o600),
	)
}

func publicServices(image []byte) (services []protoreflect.ServiceDescriptor, _ error) {
	set := new(descriptorpb.FileDescriptorSet)
	if err := proto.Unmarshal(image, set); err != nil {
		return nil, err
	}
	files, err := protodesc.NewFiles(set)
	if err != nil {
		return nil, err
	}
	files.RangeFilesByPackage(protoPackage, func(file protoreflect.FileDescriptor) bool {
		for _, service := range all(file.Services()) {
			if !strings.Contains(comment(service), internalMark) {
				services = append(services, service)
			}
		}
		return true
	})
	if len(services) == 0 {
		return nil, errors.New("standard input has no public service: pipe in `buf build -o -`")
	}
	slices.SortFunc(services, byName)
	return services, nil
}

func byName[D protoreflect.Descriptor](a, b D) int { return cmp.Compare(a.FullName(), b.FullName()) }

func all[D any](list interface {
	Len() int
	Get(int) D
},
) []D {
	items := make([]D, list.Len())
	for i := range items {
		items[i] = list.Get(i)
	}
	return items
}

// comment is what stands above a declaration, on one line.
func comment(d protoreflect.Descriptor) string {
	return strings.Join(strings.Fields(d.ParentFile().SourceLocations().ByDescriptor(d).LeadingComments), " ")
}
