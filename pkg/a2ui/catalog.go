package a2ui

import "strings"

// CatalogID names the catalog: A2UI's basic one, and seven components more.
const CatalogID = "urn:stipend:a2ui:catalog:v1"

type kind int

const (
	// These take a literal, a binding or a function call.
	kindText kind = iota
	kindMarkdown
	kindNumber
	kindBool
	kindTexts
	kindValue
	// These take a literal or a binding, so that what they show can be checked.
	kindURL
	kindIcon
	kindRecords
	// These take a literal.
	kindString
	kindLink
	kindFloat
	kindCount
	kindFlag
	kindEnum
	kindChild
	kindChildren
	kindAction
	kindObject
	kindList
	kindConditions
)

type prop struct {
	name     string
	kind     kind
	required bool
	// input marks a value that the user writes, which the data model need not hold yet.
	input bool
	// least is the shortest that a list may be.
	least  int
	values []string
	// fields are those of an object, or of each item of a list.
	fields []prop
}

type definition struct {
	about string
	props []prop
	// returns is a function's type.
	returns string
}

func need(name string, k kind, fields ...prop) prop {
	return prop{name: name, kind: k, required: true, fields: fields}
}

func may(name string, k kind, fields ...prop) prop { return prop{name: name, kind: k, fields: fields} }

func enum(name, values string) prop {
	return prop{name: name, kind: kindEnum, values: strings.Fields(values)}
}

func (p prop) written() prop      { p.input = true; return p }
func (p prop) atLeast(n int) prop { p.least = n; return p }

func component(about string, props ...prop) definition {
	return definition{about: about, props: props}
}

func function(returns string, args ...prop) definition {
	return definition{returns: returns, props: args}
}

var (
	// common are the properties of every component.
	common = []prop{
		need("id", kindString), need("component", kindString), may("weight", kindFloat),
		may("accessibility", kindObject, may("label", kindText), may("description", kindText)),
	}
	checks   = may("checks", kindList, need("condition", kindBool).written(), need("message", kindString))
	children = need("children", kindChildren)
	justify  = enum("justify", "start center end spaceBetween spaceAround spaceEvenly stretch")
	align    = enum("align", "start center end stretch")
	tone     = enum("tone", "neutral success warning danger")
	label    = may("label", kindText)

	icons = strings.Fields(`accountCircle add arrowBack arrowForward attachFile calendarToday call camera check close delete download edit
		event error fastForward favorite favoriteOff folder help home info locationOn lock lockOpen mail menu moreVert moreHoriz
		notificationsOff notifications pause payment person phone photo play print refresh rewind search send settings share shoppingCart
		skipNext skipPrevious star starHalf starOff stop upload visibility visibilityOff volumeDown volumeMute volumeOff volumeUp warning`)
)

var components = map[string]definition{
	"Text": component("Simple Markdown, without HTML.", need("text", kindMarkdown), enum("variant", "body caption h1 h2 h3 h4 h5")),
	"Image": component("A picture.", need("url", kindURL), may("description", kindText), enum("fit", "contain cover fill none scaleDown"),
		enum("variant", "icon avatar smallFeature mediumFeature largeFeature header")),
	"Icon":        component("A symbol, such as check, close, info or warning.", need("name", kindIcon)),
	"Video":       component("A video.", need("url", kindURL)),
	"AudioPlayer": component("A recording.", need("url", kindURL), may("description", kindText)),
	"Row":         component("Side by side.", children, justify, align),
	"Column":      component("One above another.", children, justify, align),
	"List":        component("A list.", children, enum("direction", "vertical horizontal"), align, enum("listStyle", "ordered unordered none")),
	"Card":        component("A frame.", need("child", kindChild)),
	"Tabs":        component("One child at a time.", need("tabs", kindList, need("title", kindText), need("child", kindChild)).atLeast(1)),
	"Modal":       component("A dialog that the trigger opens.", need("trigger", kindChild), need("content", kindChild)),
	"Divider":     component("A rule.", enum("axis", "horizontal vertical")),
	"Button": component("Its child is its label.", need("child", kindChild), need("action", kindAction),
		enum("variant", "default primary borderless"), checks),
	"TextField": component("Text input.", need("label", kindText), may("value", kindText).written(),
		enum("variant", "shortText longText number obscured"), may("validationRegexp", kindString), checks),
	"CheckBox": component("Yes or no.", need("label", kindText), need("value", kindBool).written(), checks),
	"ChoicePicker": component("One or more of some options.", label, need("options", kindList, need("label", kindText), need("value", kindString)),
		need("value", kindTexts).written(), enum("variant", "mutuallyExclusive multipleSelection"), enum("displayStyle", "checkbox chips"),
		may("filterable", kindFlag), checks),
	"Slider": component("A number in a range.", label, need("value", kindNumber).written(), may("min", kindFloat), need("max", kindFloat), checks),
	"DateTimeInput": component("An ISO 8601 date or time.", label, need("value", kindText).written(), may("enableDate", kindFlag),
		may("enableTime", kindFlag), may("min", kindText), may("max", kindText), checks),

	"Table": component("Each row is an object, and each column shows one of its keys.", may("title", kindText),
		need("columns", kindList, need("key", kindString), need("label", kindText), enum("align", "start end")).atLeast(1), need("rows", kindRecords)),
	"Chart": component("Each row is an object. x names the key of its label, and each series the key of a number.", may("title", kindText),
		enum("variant", "bar line sparkline"), need("rows", kindRecords), need("x", kindString),
		need("series", kindList, need("key", kindString), label).atLeast(1)),
	"Stat":     component("One figure.", need("label", kindText), need("value", kindValue), may("detail", kindText), tone),
	"Progress": component("A value out of max, which is 1 by default.", label, need("value", kindNumber), may("max", kindNumber), tone),
	"Timeline": component("Each item is an object with a title, and perhaps a time and a detail.", may("title", kindText), need("items", kindRecords)),
	"Notice":   component("A message in plain text.", may("title", kindText), need("text", kindText), tone),
	"Approval": component("Asks for a decision.", need("title", kindText), may("details", kindText), need("approve", kindAction), need("reject", kindAction)),
}

var functions = map[string]definition{
	"required":       function("boolean", need("value", kindValue)),
	"regex":          function("boolean", need("value", kindText), need("pattern", kindString)),
	"length":         function("boolean", need("value", kindText), may("min", kindCount), may("max", kindCount)),
	"numeric":        function("boolean", need("value", kindNumber), may("min", kindFloat), may("max", kindFloat)),
	"email":          function("boolean", need("value", kindText)),
	"and":            function("boolean", need("values", kindConditions).atLeast(2)),
	"or":             function("boolean", need("values", kindConditions).atLeast(2)),
	"not":            function("boolean", need("value", kindBool)),
	"formatString":   function("string", need("value", kindText)),
	"formatNumber":   function("string", need("value", kindNumber), may("decimals", kindNumber), may("grouping", kindBool)),
	"formatCurrency": function("string", need("value", kindNumber), need("currency", kindText), may("decimals", kindNumber), may("grouping", kindBool)),
	"formatDate":     function("string", need("value", kindValue), need("format", kindText)),
	"pluralize": function("string", need("value", kindNumber), need("other", kindText), may("zero", kindText), may("one", kindText),
		may("two", kindText), may("few", kindText), may("many", kindText)),
	"openUrl": function("void", need("url", kindLink)),
}

// returns gives the type of function that a kind takes in place of a literal.
var returns = map[kind]string{kindText: "string", kindMarkdown: "string", kindNumber: "number", kindBool: "boolean", kindTexts: "array", kindValue: "any"}
