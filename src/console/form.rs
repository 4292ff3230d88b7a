//! What an operator typed, and the fields that show it again with each fault beside its field.

use std::collections::BTreeMap;

use axum::{
    extract::{FromRequest, Request, rejection::FormRejection},
    response::{IntoResponse, Response},
};
use homeward_proto::{Reason, Refusal};
use maud::{Markup, Render, html};

use super::{problem::Problem, submissions::SUBMISSION};

/// A page with several forms tells them apart by this field.
const ACTION: &str = "action";
/// On the last step of a form that has a review.
const CONFIRMED: &str = "confirmed";

/// A form's values, or those of a query.
#[derive(Clone, Default)]
pub(super) struct Form {
    values: BTreeMap<String, String>,
    refusal: Option<Problem>,
}

impl<S: Send + Sync> FromRequest<S> for Form {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let unreadable = |fault: FormRejection| Refusal::new(Reason::InvalidRequest, fault.body_text());
        Ok(Self { values: axum::Form::from_request(request, state).await.map_err(unreadable)?.0, refusal: None })
    }
}

impl Form {
    /// Empty if it is absent.
    pub(super) fn text(&self, name: &str) -> String {
        self.values.get(name).map_or("", |value| value.trim()).to_owned()
    }

    /// From a text area, whose line breaks a browser sends as CRLF.
    pub(super) fn lines(&self, name: &str) -> String {
        self.values.get(name).map_or_else(String::new, |value| value.replace("\r\n", "\n"))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        !self.text(name).is_empty()
    }

    pub(super) fn optional_number(&self, name: &str) -> Result<Option<u32>, Refusal> {
        let number = self.has(name).then(|| self.text(name).parse());
        number.transpose().map_err(|_| Refusal::invalid(name, "must be a whole number"))
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    pub(super) fn action(&self) -> String {
        self.text(ACTION)
    }

    pub(super) fn is_confirmed(&self) -> bool {
        self.has(CONFIRMED)
    }

    pub(super) fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.values.insert(name.to_owned(), value.to_string());
        self
    }

    /// Of the fields with these names, those that are filled in, as a query.
    pub(super) fn query(&self, names: &[&str]) -> String {
        let filled: Vec<_> = names.iter().filter(|name| self.has(name)).map(|name| (name, self.text(name))).collect();
        serde_urlencoded::to_string(filled).unwrap_or_default()
    }

    /// The values for one of a page's forms: these if that is the one that was sent, and otherwise none.
    pub(super) fn of_action(&self, action: &str) -> Self {
        if self.action() == action { self.clone() } else { Self::default().with(ACTION, action) }
    }

    /// Ends a POST. A refused form is shown again by `page`. A change that may have been made is offered as it was
    /// sent, so that its request id keeps it from being made twice.
    pub(super) async fn answer<F: Future<Output = Result<Markup, Problem>>>(
        self,
        outcome: Result<Response, Problem>,
        page: impl FnOnce(Self) -> F,
    ) -> Response {
        match outcome {
            Ok(response) => response,
            Err(problem) if problem.is_about_identity() => problem.into_response(),
            Err(problem) if !problem.is_final() && self.has(SUBMISSION) => {
                problem.with_retry(self.hidden(|_| true)).into_response()
            }
            Err(problem) => match page(self.refused(problem.clone())).await {
                Ok(page) => (problem.status(), page).into_response(),
                Err(_) => problem.into_response(),
            },
        }
    }

    pub(super) fn refused(self, problem: Problem) -> Self {
        Self { refusal: Some(problem), ..self }
    }

    /// For the top of the page, because the form itself may be gone by now.
    pub(super) fn alert(&self) -> Markup {
        html! { @if let Some(refusal) = &self.refusal { p.notice.bad role="alert" { (refusal.in_words()) } } }
    }

    /// Carries the values on to the step that confirms them, less those that this step asks for or makes itself.
    pub(super) fn to_confirm(&self, asked_there: &[&str]) -> Markup {
        let is_carried = |name: &str| !asked_there.contains(&name) && ![SUBMISSION, "request_id"].contains(&name);
        self.clone().with(CONFIRMED, true).hidden(is_carried)
    }

    fn hidden(&self, is_wanted: impl Fn(&str) -> bool) -> Markup {
        html! { @for (name, value) in &self.values { @if is_wanted(name) { input type="hidden" name=(name) value=(value); } } }
    }

    /// A refusal finds the field by its `name`, as `Problem::fault_of` says.
    pub(super) fn field<'a>(&'a self, name: &'a str, label: &str) -> Field<'a> {
        let (label, value) = (label.to_owned(), self.values.get(name).cloned());
        Field {
            form: self,
            name,
            label,
            value,
            kind: Kind::Text,
            hint: "",
            is_required: false,
            is_wide: false,
            has_focus: false,
        }
    }

    pub(super) fn reason(&self) -> Field<'_> {
        self.field("reason", "Reason, for the audit log").wide()
    }

    /// The fault of a field, or of a group of fields.
    pub(super) fn fault(&self, name: &str) -> Markup {
        html! { @if let Some(fault) = self.fault_of(name) { small.problem id={ (self.id_of(name)) "-fault" } { (fault) } } }
    }

    fn fault_of(&self, name: &str) -> Option<String> {
        self.refusal.as_ref()?.fault_of(name)
    }

    fn id_of(&self, name: &str) -> String {
        format!("{}-{name}", self.action())
    }
}

pub(super) struct Field<'a> {
    form: &'a Form,
    name: &'a str,
    label: String,
    value: Option<String>,
    kind: Kind,
    hint: &'a str,
    is_required: bool,
    is_wide: bool,
    has_focus: bool,
}

enum Kind {
    Text,
    Number,
    Checkbox,
    Lines(usize),
    /// Values with their labels.
    Menu(Vec<(String, String)>),
}

impl<'a> Field<'a> {
    /// Until something else is typed.
    pub(super) fn or(self, value: impl ToString) -> Self {
        Self { value: self.value.clone().or(Some(value.to_string())), ..self }
    }

    pub(super) fn hint(self, hint: &'a str) -> Self {
        Self { hint, ..self }
    }

    pub(super) fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    pub(super) fn wide(self) -> Self {
        Self { is_wide: true, ..self }
    }

    pub(super) fn focused_if(self, has_focus: bool) -> Self {
        Self { has_focus, ..self }
    }

    pub(super) fn number(self) -> Self {
        Self { kind: Kind::Number, ..self }
    }

    pub(super) fn checkbox(self) -> Self {
        Self { kind: Kind::Checkbox, ..self }
    }

    pub(super) fn lines(self, rows: usize) -> Self {
        Self { kind: Kind::Lines(rows), is_wide: true, ..self }
    }

    /// `none` is the label of the empty choice. `names` are those of an enum's values.
    pub(super) fn menu(self, none: &str, names: &[&str]) -> Self {
        let named = names.iter().map(|name| ((*name).to_owned(), name.to_lowercase().replace('_', " ")));
        Self { kind: Kind::Menu([(String::new(), none.to_owned())].into_iter().chain(named).collect()), ..self }
    }
}

impl Render for Field<'_> {
    fn render(&self) -> Markup {
        let Self { form, name, label, is_required, is_wide, .. } = self;
        let (id, value) = (form.id_of(name), self.value.as_deref().unwrap_or_default());
        let is_faulty = form.fault_of(name).is_some();
        let (invalid, fault_id) = (is_faulty.then_some("true"), is_faulty.then(|| format!("{id}-fault")));
        let is_checkbox = matches!(self.kind, Kind::Checkbox);
        html! {
            div.field.wide[*is_wide].check[is_checkbox] {
                label for=(id) { (label) }
                @match &self.kind {
                    // A parser drops the first line break in a text area.
                    Kind::Lines(rows) => textarea id=(id) name=(name) rows=(rows) spellcheck="false"
                        aria-invalid=[invalid] aria-describedby=[fault_id] autofocus[is_faulty] { "\n" (value) },
                    Kind::Menu(choices) => select id=(id) name=(name) aria-invalid=[invalid] aria-describedby=[fault_id] {
                        @for (choice, label) in choices {
                            option value=(choice) selected[choice.eq_ignore_ascii_case(&value.replace('-', "_"))] { (label) }
                        }
                    },
                    Kind::Checkbox => input type="checkbox" id=(id) name=(name) value="true" checked[!value.is_empty()]
                        aria-describedby=[fault_id] autofocus[is_faulty];,
                    kind => input id=(id) name=(name) value=(value) placeholder=(self.hint) required[*is_required]
                        inputmode=[matches!(kind, Kind::Number).then_some("decimal")]
                        aria-invalid=[invalid] aria-describedby=[fault_id] autofocus[is_faulty || self.has_focus];,
                }
                (form.fault(name))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_menu_shows_a_choice_however_the_address_spelt_it() {
        let form = Form::default().with("state", "failed-again");
        let menu = form.field("state", "State").menu("open", &["REPLAYED", "FAILED_AGAIN"]).render().0;
        assert!(menu.contains(r#""FAILED_AGAIN" selected"#) && menu.matches("selected").count() == 1, "{menu}");
    }
}
