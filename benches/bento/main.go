// Command bento is Bento's command line, without the hundreds of components that take long to compile.
package main

import (
	"context"

	"github.com/warpstreamlabs/bento/public/service"

	_ "github.com/warpstreamlabs/bento/public/components/io"    // http_client
	_ "github.com/warpstreamlabs/bento/public/components/kafka" // kafka_franz
	_ "github.com/warpstreamlabs/bento/public/components/pure"  // dedupe, and its cache
)

func main() {
	service.RunCLI(context.Background())
}
